-- The files of this folder are joined into one script, in the order that script.go lists.
-- There is no "#!lua" line: with one, a server that is out of memory would refuse releases too.
--
-- A script defines its functions anew on every call, and that costs more than taking a lock. So the loop in batch.lua
-- takes and frees mutexes by itself, and all else is in parts, which it defines only when it needs them.

local KEYS, ARGV, try = KEYS, ARGV, redis.pcall -- locals are faster

local DAY = 86400000000 -- in microseconds, as fences are

-- batch.lua describes these.
local ERRAND, WATCHED, WALL = string.match(ARGV[2], '^([^ ]+) (%d+) (%d+)')
WATCHED, WALL = WATCHED + 0, WALL + 0
local SHADOWS = KEYS[WATCHED + 1]

-- Whether any lock of this batch may have a line, or a release or a renewal may be of a barred value.
local contended

-- What the parts offer to the loop. The first part sets it.
local parts

