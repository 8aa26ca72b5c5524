-- What the other files have in common.

local YES, NO = 1, 0

-- The stem is the client's prefix and "~redlock~". MAX_TTL is the client's, in milliseconds, and '0'
-- if it has no quarantine. SEEN is the id of the marker that it has last seen.
local MAX_TTL, SEEN, stem = string.match(ARGV[2], '^[^ ]+ %d+ %d+ (%d+) ([^ ]*) (.*)')
local type = type

-- Handlers by operation code. Each gets the key of the lock's line, and the positions at which
-- its other keys and its arguments start, and the number of its arguments.
local ops = {}

-- What is left to do once the batch has run, by the key that it reads.
local afterwards

-- The further parts, each of which needs those before it. script.go has their files.
local WAITING, SHARING, THE_REST = 1, 2, 3
local parts_defined, define_next = 0, nil
local function define_up_to(part)
  while parts_defined < part do
    parts_defined = parts_defined + 1
    define_next()
  end
end

local must_yield, wake_line, refuse, take_or_refuse, remove -- of WAITING
local damaged_companions -- of THE_REST

-- Like redis.call, but names the command, which the ACL refusals of Redis 7.0 do not.
local function call(command, ...)
  local reply = try(command, ...)
  if type(reply) == 'table' and reply.err then
    error(reply.err .. ' (' .. command .. ')', 0)
  end
  return reply
end

-- A whole number as text. tostring would lose digits, and so would '%d' on a 32-bit server.
local function digits(number)
  return string.format('%.0f', number)
end

-- The server's time in milliseconds, read once for the whole batch unless a fresh reading is asked for.
local clock
local function now(fresh)
  if fresh or not clock then
    local time = call('TIME')
    clock = time[1] * 1000 + math.floor(time[2] / 1000)
  end
  return clock
end

local has_time
local function has_clock()
  if has_time == nil then
    has_time = pcall(now)
  end
  return has_time
end

-- Gives a key at least ttl milliseconds more, and returns how many it has. PEXPIRE's GT would need Redis 7.
local function prolong(key, ttl)
  local left = call('PTTL', key)
  if left < ttl + 0 then
    call('PEXPIRE', key, ttl)
  end
  return math.max(left, ttl + 0)
end

