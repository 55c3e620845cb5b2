"""The type and range of the settings that all models share. Defaults live in `properties/`."""

import re
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from nlgcl_recbole.errors import Conflict, UserError

TOP_K_METRICS = (
    *("Recall", "NDCG", "MRR", "Hit", "MAP", "Precision", "ItemCoverage"),
    *("AveragePopularity", "ShannonEntropy", "GiniIndex", "TailPercentage"),
)
RANKING_METRICS = (*TOP_K_METRICS, "GAUC")
# A part of one of these leaves its other parts as they were.
MERGED_KEYS = ("eval_args", "train_neg_sample_args")
K_CORE_KEYS = ("user_inter_num_interval", "item_inter_num_interval")


def sign_of(metric: str) -> int:
    """1 where more is better, and −1 where less is."""
    return -1 if metric.lower().startswith(("averagepopularity", "giniindex")) else 1


def accuracy_metric(preferred: str) -> str:
    """`preferred`, if it measures the accuracy of each user's list."""
    accuracies = "hit", "map", "mrr", "ndcg", "precision", "recall"
    return preferred if preferred.lower().partition("@")[0] in accuracies else "NDCG@10"


def _interval(text: str) -> str:
    for part in text.split(";"):
        ends = re.fullmatch(r"[\[(]([^,]+),([^,]+)[\])]", part.strip())
        if not ends or not float(ends[1]) <= float(ends[2]):
            raise ValueError('write an interval in quotes, as "[5,inf)"')
    return text


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it takes a number")
    return value


def listed(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",")]
    return value if isinstance(value, list | tuple) else [value]


def _by_kind(weights: Any) -> dict[str, Any]:
    if not isinstance(weights, Mapping) or not weights or None in weights.values():
        raise ValueError("write it as '{view: 1, purchase: 5}', with a space after each colon")
    by_kind = {str(kind).strip().lower(): weight for kind, weight in weights.items()}
    if len(by_kind) < len(weights):
        raise ValueError("it names a kind twice, and letter case does not matter")
    return by_kind


def _metric(name: str) -> str:
    for known in RANKING_METRICS:
        if known.lower() == name.lower():
            return known
    raise ValueError(f"the ranking metrics are {', '.join(RANKING_METRICS)}")


Number = BeforeValidator(_not_a_flag)
Count = Annotated[int, Field(ge=1), Number]
Whole = Annotated[int, Field(ge=0), Number]
Seed = Annotated[Whole, Field(lt=2**32)]
Positive = Annotated[float, Field(gt=0), Number]
Weight = Annotated[float, Field(ge=0), Number]
Rate = Annotated[float, Field(ge=0, lt=1), Number]
Share = Annotated[float, Field(ge=0, le=1), Number]
Interval = Annotated[str, AfterValidator(_interval)]
Names = Annotated[list[str], BeforeValidator(listed)]
Separator = Annotated[
    str, Field(pattern=r"^[\x01-\x7f]{1,3}$"), BeforeValidator(lambda s: "\t" if s == r"\t" else s)
]
Ratios = Annotated[list[Weight], Field(min_length=3, max_length=3)]


class Checked(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @classmethod
    def check(cls, values: Mapping[str, Any]) -> Self:
        """Validate those of the keys that this schema knows."""
        try:
            return cls.model_validate({k: values[k] for k in cls.model_fields if k in values})
        except ValidationError as error:
            first = error.errors()[0]
        reason = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise Conflict(f"Bad settings: {reason}.")
        key, *inner = first["loc"]
        part = f"{inner[0]}: " if inner and key in (*MERGED_KEYS, "clip_grad_norm") else ""
        raise UserError(f"Bad value {values.get(str(key))!r} for {key}: {part}{reason}.")


class ModelSettings(Checked):
    """A model's own settings. Its methods answer what the rest of the package asks of any model."""

    @classmethod
    def implied(cls, values: Mapping[str, Any], derived: Collection[str]) -> dict[str, Any]:
        """Values that the user's settings force on some of the `derived` keys."""
        return {}

    def unused(self) -> dict[str, str]:
        """The keys that the model does not read under these settings, with reason and remedy."""
        return {}

    def patient(self) -> dict[str, Any]:
        """Changes that buy accuracy with time, for `--auto`."""
        return {}


class NegativeSampling(Checked):
    distribution: Literal["uniform", "popularity"]
    sample_num: Count
    alpha: float
    dynamic: bool
    candidate_num: Whole

    @model_validator(mode="after")
    def _has_candidates(self) -> Self:
        if self.dynamic and not self.candidate_num:
            raise ValueError("dynamic sampling needs a candidate_num of at least 1")
        return self


class GradientClipping(Checked):
    max_norm: Positive
    norm_type: float = Field(2.0, gt=0, allow_inf_nan=True)


class EvalArgs(Checked):
    split: (
        dict[Literal["RS"], Ratios]
        | dict[Literal["LS"], Literal["valid_and_test", "valid_only", "test_only"]]
    )
    group_by: Literal["user", "none"] | None
    order: Literal["RO", "TO"]
    mode: Literal["full"] | dict[Literal["valid", "test"], Literal["full"]]

    @field_validator("split")
    @classmethod
    def _trains_on_something(cls, split: dict[str, Any]) -> dict[str, Any]:
        if not split or not next(iter(split.values()))[0]:
            raise ValueError("write a split as {RS: [0.8, 0.1, 0.1]}, with a share for training")
        return split


class RunSettings(Checked):
    model: str
    preset: str
    seed: Seed
    split_seed: Seed | None
    reproducibility: bool
    show_progress: bool
    threads: Annotated[int, Field(ge=1, le=1024), Number] | None
    device: Annotated[str, Field(pattern=r"^(cpu|cuda|mps|xpu)(:\d+)?$")] | None
    use_gpu: bool
    gpu_id: Annotated[str, Field(pattern=r"^\d*$")]
    backend: Literal["numba", "triton", "torch", "recbole_gnn"] | None
    precision: Literal["float32", "bfloat16"] | None
    blend: bool


_NOT_CARRIED = {"sheet", "time_col", "time_format", "field_separator"}


class TableSettings(Checked):
    """How to read a table of interactions."""

    columns: Annotated[Names, Field(min_length=1)] | None = None
    sheet: str | None = None
    user_col: str | None = None
    item_col: str | None = None
    rating_col: str | None = None
    time_col: str | None = None
    label_col: str | None = None
    quantity_col: str | None = None
    weight_col: str | None = None
    event_col: str | None = None
    event_weights: Annotated[dict[str, Weight], BeforeValidator(_by_kind)] | None = None
    missing_ids: Literal["drop", "keep"] | None = None
    time_format: str | None = None
    encoding: str | None = None
    field_separator: Separator | None = None
    min_rating: Annotated[float, Number] | None = None
    # Keys carried over from a run's own table. They apply only where they fit this one.
    _remembered: frozenset[str] = PrivateAttr(frozenset())

    def remembering(self, run_settings: Mapping[str, Any]) -> Self:
        keys = TableSettings.model_fields.keys() - _NOT_CARRIED
        carried = {key: run_settings.get(key) for key in keys if getattr(self, key) is None}
        if str(carried.get("encoding")).lower().startswith("utf"):
            del carried["encoding"]
        copy = self.model_copy(update=carried)
        copy._remembered = frozenset(carried)
        return copy

    def insists_on(self, key: str) -> bool:
        return getattr(self, key) is not None and key not in self._remembered

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "a".encode(name or "utf-8")
        except LookupError as error:
            raise ValueError(error) from None
        return name


class DataSettings(TableSettings):
    dataset: str | None
    data_path: str
    download_url: str | None
    benchmark_filename: Annotated[Names, Field(min_length=2, max_length=3)] | None
    USER_ID_FIELD: str
    ITEM_ID_FIELD: str
    RATING_FIELD: str
    TIME_FIELD: str
    NEG_PREFIX: Annotated[str, Field(min_length=1)]
    load_col: dict[str, list[str] | Literal["*"]] | None
    rm_dup_inter: Literal["first", "last"] | None
    val_interval: dict[str, Interval | list[str]] | None
    filter_inter_by_user_or_item: bool
    user_inter_num_interval: Interval | None
    item_inter_num_interval: Interval | None
    min_interactions: Whole | None
    split: Literal["random", "time", "future"] | None
    split_at: Annotated[str, BeforeValidator(str)] | None
    repeats: bool
    core_counts_repeats: bool
    keep_repeats: bool
    eval_args: EvalArgs

    def expanded(self) -> Self:
        """With each shorthand written into the keys of RecBole's that it stands for."""
        keys: dict[str, Any] = {}
        if self.min_interactions is not None:
            keys |= dict.fromkeys(K_CORE_KEYS, f"[{self.min_interactions},inf)")
        needs_events = self.repeats or self.split_at or self.split == "future"
        if self.keep_repeats and needs_events:
            raise UserError(
                "--keep_repeats only reproduces RecBole's own split, so it does not go with "
                "--split future or --repeats."
            )
        if self.rm_dup_inter and needs_events:
            raise UserError(
                "rm_dup_inter chooses among all the rows of a pair, even later ones, so it does "
                "not go with --split future or --repeats."
            )
        if self.split_at:
            if self.split not in (None, "future"):
                raise UserError(f"--split_at is for --split future, not for --split {self.split}.")
            keys["split"] = "future"
        elif self.split in ("time", "random"):
            order = "TO" if self.split == "time" else "RO"
            keys["eval_args"] = self.eval_args.model_copy(update={"order": order})
        if self.min_rating is not None and (rules := self.val_interval):
            keys["val_interval"] = {k: v for k, v in rules.items() if k != self.RATING_FIELD}
        return self.model_copy(update=keys)


class MetricSettings(Checked):
    metrics: Annotated[
        list[Annotated[str, AfterValidator(_metric)]], Field(min_length=1), BeforeValidator(listed)
    ]
    topk: Annotated[
        list[Annotated[Count, Field(le=10_000)]], Field(min_length=1), BeforeValidator(listed)
    ]
    tail_ratio: Positive | None


class TrainingSettings(MetricSettings):
    epochs: Count
    max_steps: Count | None
    time_limit: Positive | None
    train_batch_size: Count
    shuffle: bool
    train_neg_sample_args: NegativeSampling
    learner: Annotated[
        Literal["adam", "adamw", "sgd", "adagrad", "rmsprop"],
        BeforeValidator(lambda name: str(name).lower()),
    ]
    learning_rate: Positive
    adam_beta1: Rate
    weight_decay: Weight
    clip_grad_norm: GradientClipping | None
    smooth_start: Weight
    smooth_rounds: Count
    average_decay: Rate
    eval_step: Whole
    stopping_step: Count
    min_progress: Weight
    warm_up_step: Whole
    grace_epochs: Whole | None
    valid_users: Count | None
    valid_metric: str

    @field_validator("valid_metric")
    @classmethod
    def _known_metric(cls, text: str) -> str:
        name, at, k = text.partition("@")
        if not re.fullmatch(r"@[1-9]\d{0,3}" if _metric(name) in TOP_K_METRICS else "", at + k):
            raise ValueError("write it as NDCG@10, or GAUC")
        return text

    @property
    def grace(self) -> int:
        """The first epochs, which use up no patience."""
        return self.warm_up_step if self.grace_epochs is None else self.grace_epochs


class ExperimentSettings(Checked):
    """The options of `compare`, `tune` and `study`."""

    seeds: Annotated[Count, Field(le=1000)] = 1
    trials: Whole | None = None
    algo: Literal["exhaustive", "random", "bayes"] | None = None
    workers: Annotated[Count, Field(le=1024)] | None = None
    ray: str | None = None
    overwrite: bool = False


class UpdateSettings(Checked):
    epochs: Whole
    learning_rate: Positive | None
    all_new: bool


class StudyDesign(Checked):
    """An entry of `properties/studies.yaml`."""

    question: str
    plot: str
    base: dict[str, Any] = {}
    free: list[str] = []
    probe: str | None = None
    # It has one of these.
    variants: dict[str, dict[str, Any]] = {}
    grid: dict[str, list[Any]] = {}
    parts: dict[str, list[str]] = {}
    models: list[str] = []


COMMON_SETTINGS: tuple[type[Checked], ...] = RunSettings, DataSettings, TrainingSettings

# RecBole's keys that would change a result, but that our training does not implement.
UNSUPPORTED_KEYS = {
    "enable_amp": "use precision",
    "enable_scaler": "sums are in float32, and so need no scaling",
    "transform": "batches hold only ids",
    "threshold": "it makes labels and drops nothing; filter with val_interval",
    "preload_weight": "the start is Xavier's, or the smooth one",
    "alias_of_user_id": "only the user and item columns hold ids",
    "alias_of_item_id": "only the user and item columns hold ids",
    "additional_feat_suffix": "side features are not used",
    "discretization": "side features are not used",
    "numerical_features": "side features are not used",
    "normalize_field": "side features are not used",
    "valid_metric_bigger": "it follows from valid_metric",
}
