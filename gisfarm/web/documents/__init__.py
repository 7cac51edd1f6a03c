"""What each page says, as plain data. /api/ gives a document as it is, and a page renders it.

So a page can show nothing that its JSON hides, and the other way round. Every key is promised
for good. Instants are datetimes in UTC, and None means unknown, withheld or without limit.
"""
