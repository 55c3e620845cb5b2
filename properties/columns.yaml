# The usual names of a table's columns, in lower case with letters and digits only.
# A name in an earlier list wins. Two names of one list are ambiguous, and the user is asked.
user:
  - [userid, uid, customerid, custid, clientid, memberid, visitorid, reviewerid, buyerid,
     accountid, shopperid, subscriberid, anonymoususerid, studentid]
  - [user, username, customer, client, member, visitor, reviewer, buyer]
  # A session stands in for the user only where every other column is known not to be a person.
  - &session [sessionid, session]
item:
  - [itemid, iid, productid, movieid, businessid, articleid, bookid, songid, trackid, tracksid,
     videoid, artistid, artistsid, albumid, albumsid, venueid, contentid, gameid, animeid, recipeid,
     newsid, sku, asin, isbn, stockcode]
  - [parentasin]
  - [item, product, movie, business, article, book, song, track, video, artist]
rating:
  - [rating, ratings, stars, starrating, userrating, bookrating, overall]
  - [score]
quantity:
  - [quantity, qty, units, unitssold, quantitysold, quantityordered, orderquantity, orderqty,
     itemquantity, productquantity, salesquantity, salesqty, purchasequantity, purchaseqty]
event:
  - [eventtype, actiontype, behaviortype, behaviourtype, interactiontype, eventname]
  - [event, action, behavior, behaviour, interaction]
# Outcomes. Each may also begin with is, has, was, did or would, or end in flag, ind or yn.
label:
  - [click, clicked, clicks, clk, label]
  - [purchased, ispurchase, bought, converted, conversion, isbuy, ordered, booked]
  - [recommended, recommend, recommends, votedup, liked, islike, thumbsup, ispositive, accepted,
     interacted, watched, viewed, played, listened, isread, didbuy, playcount, clickcount]
  - &vague [target, outcome, response, like, purchase, buy]

# A further column may play a role if one of these patterns matches a word of its name. The user is
# asked about an outcome or a quantity that would drop rows: see data/readers/outcomes.py.
hints:
  label: (non?|not|un|dis)?(click.*|clk|purchased?|buy|bought|liked?|recommend.*|conver[st].*|label|
    accept.*|interact.*|interested|engaged|play(ed)?|watch(ed)?|view(ed)?|listen(ed)?|read|finish.*|
    completed?|positive|negative|relevan.*|reward|feedback|target|outcome|respon.*|success.*|thumbs?|
    (up|down)vote.*|favou?rited?|skip.*|hated?|return(ed)?|refund.*|cancel.*|reject.*|dismiss.*)
  quantity: qty|quantit.*|units|amount|amt|count|cnt|menge|cantidad
  time: .*(time|(?<!candi)date|stamp).*|ts|at|dt|on|when|epoch|unix|utc|ms|millis

# The first list holds times and the second dates. Their values decide: see data/readers/times.py.
time:
  - [timestamp, time, datetime, ts, eventtime, eventtimestamp, createdat, unixreviewtime, unixtime,
     unixtimestamp, timestampms, timestampcreated]
  - [date, eventdate, orderdate, invoicedate, purchasedate, transactiondate, reviewdate, tdat,
     transdate, visitdate, clickdate, viewdate, saledate, ratingdate, logdate, yearmonthday]
clock:
  - [timeofday, clock, hourmin, hhmm, hhmmss, hms, hourminute, hourminutesecond]
  - [hour]

session: [*session]
# A like adds to an interaction. Beside another outcome, it does not say whether there was one.
reaction: [[like, liked, islike, isliked]]
# These may hold a category or a count, and not a yes or a no.
vague: [[label], *vague]
not_a_person:
  - [category, categoryid, categorycode, brand, price, amount, event, eventtype, action, actiontype,
     type, timeframe, position, rank, step, index, unnamed0, duration, title, country, city,
     region, locale, os, browser, platform, channel, devicetype, year, month, day, weekday, created]
