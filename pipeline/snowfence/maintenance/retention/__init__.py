"""Deleting what has been kept for as long as the settings allow. `jobs/gc.py` has the order of events.

cutoffs.py   From the setting and a clock to the days that expire, and what a person must confirm first
due.py       What the lake holds of those days
retries.py   The retries that must stay hidden once their first copies have gone
names.py     The schema names that senders made up, which go with their last failure
expire.py    The commits that remove it
"""
