"""Locks with redis-py's Lock, on the server at argv[1].

Reads lines of "lock KEY" and "unlock KEY", and answers each with yes or no.
"""
import sys

import redis

client = redis.Redis.from_url("redis://" + sys.argv[1])
locks = {}
for line in sys.stdin:
    verb, key = line.split()
    if verb == "lock":
        locks[key] = client.lock(key, timeout=120)
        done = locks[key].acquire(blocking=False)
    else:
        try:
            locks[key].release()
            done = True
        except redis.exceptions.LockNotOwnedError:
            done = False
    print("yes" if done else "no", flush=True)
