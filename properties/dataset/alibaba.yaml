# No filter: the paper's 15-core cannot hold at its 5.4 pairs a user.
catalogue:
  listed_as: alibaba-ifashion
  paper_counts: {users: 300001, items: 81615, pairs: 1607813}
