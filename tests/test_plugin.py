"""RecBole's and RecBole-GNN's own entry points, after `register()`."""

import pickle
import re
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import HyperTuning, Trainer
from recbole.utils import get_model

import nlgcl_recbole as nl
from helpers import clicks, needs_gnn, python, write_atomic
from nlgcl_recbole.models.registry import find

KEYS = {"data_path": ".", "epochs": 6, "show_progress": False, "use_gpu": False}
# A user has one held-out item among about 77, so a random top 10 has a recall of 0.13.
LEARNED = 0.25


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script"])
    nl.register()
    write_atomic(pd.concat([clicks(), clicks()[:100]]), "shop/shop.inter")


def test_run_recbole_in_a_new_process():
    code = """
import nlgcl_recbole as nl
nl.register()
from recbole.quick_start import run_recbole
print(run_recbole(model="NLGCL", dataset="ml-100k")["test_result"]["ndcg@10"])
"""
    assert 0.29 < float(python(code).split()[-1]) < 0.36


@pytest.mark.parametrize("preset", ["fast", "official"])
def test_a_checkpoint_loads_and_scores_as_it_did(preset):
    from recbole.quick_start import load_data_and_model, run_recbole
    from recbole.utils.case_study import full_sort_topk

    result = run_recbole("NLGCL", "shop", config_dict=KEYS | {"preset": preset})
    (file,) = Path("saved").glob("*.pth")
    config, model, dataset, _, _, test = load_data_and_model(str(file))
    assert len(dataset) == len(clicks())
    assert model.settings.nl_form == {"fast": "sampled"}.get(preset, preset)
    assert Trainer(config, model).evaluate(test, load_best_model=False) == result["test_result"]
    assert full_sort_topk([1, 2], model, test, 5, config["device"])[1].min() > 0
    pickled = zipfile.ZipFile(file).read(f"{file.stem}/data.pkl")
    assert re.findall(rb"nlgcl_recbole[\w.]*", pickled) == [b"nlgcl_recbole.models.nlgcl"]
    with pytest.raises(Exception, match="weights_only"):
        # The default from torch 2.6 on.
        torch.load(file, **{} if torch.__version__ >= "2.6" else {"weights_only": True})


def test_a_stock_trainer_trains_it():
    config = Config("NLGCL", "shop", config_dict=KEYS | {"epochs": 15})
    train, valid, test = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, get_model("NLGCL")(config, train.dataset))
    trainer.fit(train, valid)
    assert trainer.evaluate(test)["recall@10"] > LEARNED
    assert (
        sum(trainer.train_loss_dict.values())
        < len(trainer.train_loss_dict) * trainer.train_loss_dict[0]
    )


def test_sampled_evaluation_works_through_our_trainer():
    from recbole.utils import get_trainer

    config = Config("NLGCL", "shop", config_dict=KEYS | {"eval_args": {"mode": "uni50"}})
    train, valid, _ = data_preparation(config, create_dataset(config))
    trainer = get_trainer(config["MODEL_TYPE"], "NLGCL")(config, nl.NLGCL(config, train.dataset))
    assert trainer.fit(train, valid)[1]["recall@10"] > LEARNED


def test_our_trainer_resumes_with_a_checkpoints_weights_optimiser_and_epoch():
    from recbole.utils import get_trainer

    def trainer(epochs):
        config["epochs"] = epochs
        return get_trainer(config["MODEL_TYPE"], "NLGCL")(config, nl.NLGCL(config, train.dataset))

    # With no validation and no average, the checkpoint is the last epoch's own state.
    config = Config("NLGCL", "shop", config_dict=KEYS | {"average_decay": 0.0, "cl_reg": 0.0})
    train, _, _ = data_preparation(config, create_dataset(config))
    runs = []
    for epochs in (5, 2):
        torch.manual_seed(0)
        runs.append(trainer(epochs))
        runs[-1].fit(train)
    unbroken, first, resumed = *runs, trainer(5)
    assert first.saved_model_file != resumed.saved_model_file
    resumed.resume_checkpoint(first.saved_model_file)
    resumed.fit(train)
    assert list(resumed.train_loss_dict) == [2, 3, 4]
    torch.testing.assert_close(resumed.model.tables, unbroken.model.tables, rtol=0, atol=0)


@pytest.mark.parametrize("algo", ["exhaustive", "random", "bayes"])
def test_hyper_tuning(algo):
    from recbole.quick_start import objective_function

    Path("fixed.yaml").write_text("model: NLGCL\ndataset: shop\ndata_path: .\nepochs: 2\n")
    Path("space.hyper").write_text("cl_temp choice [0.05,0.5]\nn_layers choice [1,2]\n")
    search = HyperTuning(
        objective_function,
        algo=algo,
        max_evals=4,
        params_file="space.hyper",
        fixed_config_file_list=["fixed.yaml"],
    )
    search.run()
    scores = [result["best_valid_score"] for result in search.params2result.values()]
    assert search.best_score == max(scores)
    assert algo != "exhaustive" or len(set(scores)) == 4


def test_recboles_own_models_are_untouched_and_run():
    from recbole.quick_start import run_recbole

    nl.register()
    assert get_model("LightGCN").__module__.startswith("recbole.")
    keys = KEYS | {"epochs": 20, "learning_rate": 0.02}
    result = run_recbole("LightGCN", "shop", config_dict=keys)["test_result"]
    # RecBole's own metrics, not our defaults.
    assert list(result) == ["recall@10", "mrr@10", "ndcg@10", "hit@10", "precision@10"]
    assert result["recall@10"] > LEARNED


def test_a_baseline_is_registered_and_a_stock_trainer_runs_its_work_before_each_epoch():
    from recbole.trainer import Trainer

    config = Config("LayerGCN", "shop", config_dict=KEYS | {"epochs": 2})
    train, _, _ = data_preparation(config, create_dataset(config))
    model, epochs = get_model("LayerGCN")(config, train.dataset), []
    model.begin_epoch = epochs.append
    Trainer(config, model).fit(train, saved=False)
    assert epochs == [0, 1]


@needs_gnn
@pytest.mark.parametrize(
    "keys", [{}, {"backend": "recbole_gnn"}, {"backend": "recbole_gnn", "enable_sparse": True}]
)
def test_run_recbole_gnn(keys):
    from recbole_gnn.model.abstract_recommender import GeneralGraphRecommender
    from recbole_gnn.quick_start import run_recbole_gnn
    from recbole_gnn.utils import get_model

    assert issubclass(get_model("NLGCL"), GeneralGraphRecommender)
    result = run_recbole_gnn("NLGCL", "shop", config_dict=KEYS | keys)
    assert result["best_valid_result"]["recall@10"] > LEARNED
    assert result["test_result"]["recall@10"] > LEARNED


@pytest.mark.parametrize("cache", ["save_dataset", "save_dataloaders"])
def test_recboles_caches_do_not_change_the_derived_settings(cache):
    used = []
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"{cache} is off"):
            config = Config("NLGCL", "shop", config_dict=KEYS | {cache: True})
        train, _, _ = data_preparation(config, create_dataset(config))
        used.append((nl.NLGCL(config, train.dataset).settings, config["learning_rate"], train.step))
    assert used[0] == used[1] and used[0][2] < 1000


def test_a_subclass_gets_our_dataset_and_trainer():
    from recbole.utils import get_trainer

    class Mine(nl.NLGCL):
        pass

    config = Config(Mine, "shop", config_dict=KEYS)
    assert len(create_dataset(config)) == len(clicks())
    assert get_trainer(config["MODEL_TYPE"], "Mine") is get_trainer(config["MODEL_TYPE"], "NLGCL")


@pytest.mark.parametrize(
    ("name", "parent", "known_as"),
    [("Tilted", "NLGCL", "Tilted"), ("NLGCL", "NLGCL", "own_NLGCL"), ("EASE", "BPR", "own_EASE")],
)
def test_run_recbole_trains_a_subclass_and_replaces_no_model(name, parent, known_as):
    from recbole.quick_start import run_recbole

    base, others, tilts = find(parent).load(), [get_model("NLGCL"), get_model("EASE")], set()

    def calculate_loss(self, interaction):
        tilts.add((self.settings.tilt, self.settings.embedding_size))
        return base.calculate_loss(self, interaction)

    body = {"defaults": {"tilt": 1.0, "embedding_size": 8}, "calculate_loss": calculate_loss}
    model = type(name, (base,), body)
    keys = KEYS | {"epochs": 1, "tilt": 2.0, "train_batch_size": 2000, "threads": 1}
    run_recbole(model, "shop", config_dict=keys, saved=False)
    assert tilts == {(2.0, 8)} and get_model(known_as) is model
    assert [get_model("NLGCL"), get_model("EASE")] == others


def test_our_trainer_learns_from_the_pairs_that_it_is_given():
    from recbole.utils import get_trainer

    config = Config("NLGCL", "shop", config_dict=KEYS | {"epochs": 1, "train_batch_size": 10})
    whole = create_dataset(config)
    train, _, _ = data_preparation(config, whole)
    trainer = get_trainer(config["MODEL_TYPE"], "NLGCL")(config, nl.NLGCL(config, whole))
    trainer.fit(train, saved=False)
    assert trainer.loop.steps == len(train.dataset) / 10 < len(whole) / 10


def test_a_subclass_is_validated_on_its_own_forward():
    from recbole.utils import get_trainer

    class Reversed(nl.NLGCL):
        def forward(self):
            users, items = super().forward()
            return -users, items

    config = Config(Reversed, "shop", config_dict=KEYS | {"fitted_mix": False})
    train, valid, _ = data_preparation(config, create_dataset(config))
    trainer = get_trainer(config["MODEL_TYPE"], "Reversed")(config, Reversed(config, train.dataset))
    score, _ = trainer.fit(train, valid, saved=False)
    assert trainer.loop.stopping.best_score == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("name", ["NLGCL", "XSimGCL"])
def test_a_config_and_a_model_survive_pickling(name):
    config = Config(name, "shop", config_dict=KEYS)
    models = []
    for one in (pickle.loads(pickle.dumps(config)), config):
        train, _, _ = data_preparation(one, create_dataset(one))
        models.append(get_model(name)(one, train.dataset))
    assert pickle.loads(pickle.dumps(models[0])).settings == models[1].settings
    assert models[1].settings.n_layers == 3


def test_training_goes_on_from_loaded_weights():
    from recbole.utils import get_trainer

    config = Config("NLGCL", "shop", config_dict=KEYS | {"learning_rate": 1e-12})
    train, valid, _ = data_preparation(config, create_dataset(config))
    model, loaded = (nl.NLGCL(config, train.dataset) for _ in range(2))
    model.load_state_dict(loaded.state_dict())
    get_trainer(config["MODEL_TYPE"], "NLGCL")(config, model).fit(train, valid, saved=False)
    torch.testing.assert_close(model.tables, loaded.tables)


def test_training_leaves_scikit_learn_until_a_rating_metric_needs_it():
    code = """
import sys, nlgcl_recbole as nl
nl.train("shop", max_steps=1)
from recbole.evaluator import metrics
print("sklearn" in sys.modules, metrics.mean_absolute_error([1, 2], [2, 4]))
"""
    assert python(code).split() == ["False", "1.5"]


@pytest.mark.parametrize("model", ["NLGCL", "BPR"])
def test_run_recbole_on_fewer_items_than_the_longest_list(model):
    from recbole.quick_start import run_recbole

    write_atomic(clicks(items=24, each=10), "few/few.inter")
    keys = KEYS | {"epochs": 1, "topk": [10, 20, 50], "metrics": ["Recall", "NDCG", "ItemCoverage"]}
    keys["valid_metric"] = "NDCG@10"
    long = run_recbole(model, "few", config_dict=keys)["test_result"]
    short = run_recbole(model, "few", config_dict=keys | {"topk": [10]})["test_result"]
    assert long["recall@50"] == long["itemcoverage@50"] == 1
    assert long.items() >= short.items()
