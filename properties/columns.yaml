# The usual names of a table's columns, in lower case with letters and digits only.
# A name in an earlier list wins. Two names of one list are ambiguous, and the user is asked.
user:
  - [userid, uid, customerid, custid, clientid, memberid, visitorid, reviewerid, buyerid,
     accountid, shopperid, subscriberid, anonymoususerid, studentid]
  - [user, username, customer, client, member, visitor, reviewer, buyer]
  - [sessionid, session]
item:
  - [itemid, iid, productid, movieid, businessid, articleid, bookid, songid, trackid, tracksid,
     videoid, artistid, artistsid, albumid, albumsid, venueid, contentid, gameid, animeid, recipeid,
     newsid, sku, asin, isbn, stockcode]
  - [item, product, movie, business, article, book, song, track, video, artist]
rating:
  - [rating, ratings, stars, starrating, userrating, bookrating, overall]
  - [score]
time:
  - [timestamp, time, datetime, ts, eventtime, eventtimestamp, createdat, unixreviewtime, unixtime]
  - [date, eventdate, orderdate, invoicedate, purchasedate, transactiondate]
label:
  - [click, clicked, clicks, isclick, isclicked, hasclicked, clickflag, label]
  - [purchased, ispurchase, ispurchased, haspurchased, bought]
