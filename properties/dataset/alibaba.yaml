# No filter: the paper's 15-core cannot hold at its 5.4 pairs a user.
# It is a sample. RecBole's alibaba-ifashion is the whole set, of 191 million rows.
catalogue:
  paper_counts: {users: 300001, items: 81615, pairs: 1607813}
  by_hand:
    file: alibaba.inter
    source: alibaba.zip, to which the README of https://github.com/RUCAIBox/NCL links
