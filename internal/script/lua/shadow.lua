-- Every holder and every bar has a shadow: a field of one hash that has no expiry, so that no volatile-* policy can
-- evict it. It outlives a DEL of the lock key, and a step of the server's clock. A shadow is four things with spaces
-- between them: when it ends by the server's clock, the same by a client's, a mode, and a lock value.
--
-- A lock's shadow is the field of its own name. The names of all other fields have "~redlock~" in them.

-- Its functions share a table, since a part of the script can see only 60 of the locals before it.
local Shadow = {}

-- What a lock key stands for if it is missing, and its shadow still keeps rivals out.
local GONE = {}

-- In place of an end by a client's clock: for a shadow that has had its reprieve, and for a handle's, which gets none.
local NO_REPRIEVE, NO_HOLDER = 0, 1

-- The TTL that a lock value states, or nil if the value is another library's.
local function ttl_in(value)
  return tonumber(string.match(value, '^redlock:[^:]*:([1-9]%d*):') or '')
end

-- The longest that the key of one of this library's values may have left. See Token in value.go.
local function longest_life_of(value)
  local ttl = ttl_in(value)
  return ttl and math.max(ttl, tonumber(string.match(value, '^redlock:[^:]*%.m(%d+)') or 0))
end

-- A server that denies TIME has its shadows go by its clients' clocks alone.
local function moment()
  return has_clock() and now() or WALL
end

-- Like call, for what a holder relies on. A server that is out of memory refuses only a script's first write.
local function insist(...)
  local reply = try(...)
  if type(reply) == 'table' and reply.err then
    call('HDEL', SHADOWS, '')
    call(...)
  end
end

function Shadow.parse(text)
  local ends, by_client, mode, value = string.match(text or '', '^(%d+) (%d+) ([^ ]*) (.*)')
  return value and { ends = ends + 0, by_client = by_client + 0, mode = mode, value = value, trust = ttl_in(value) or 0 }
end

function Shadow.read(field)
  return Shadow.parse(call('HGET', SHADOWS, field))
end

function Shadow.write(field, ends, by_client, mode, value)
  insist('HSET', SHADOWS, field, digits(ends) .. ' ' .. digits(by_client) .. ' ' .. mode .. ' ' .. value)
end

-- Gives the writer of a lock a shadow for so many milliseconds.
local function shade(lock, value, millis)
  Shadow.write(lock, moment() + millis, WALL + millis, '', value)
end

-- The time that a shadow has left, and whether that is a reprieve. If only the server's clock says that it has ended, that
-- clock may have stepped forward. The holder then gets what the clients' clocks leave it, up to the TTL that it trusts, once.
function Shadow.time_left(shadow)
  if shadow.ends > moment() then
    return math.min(shadow.ends - moment(), longest_life_of(shadow.value) or 0), false
  end
  return math.min(shadow.by_client - WALL, shadow.trust), true
end

-- Leaves a shadow so many milliseconds at most.
function Shadow.cut(field, shadow, most)
  if shadow.ends > moment() + most then
    Shadow.write(field, moment() + most, math.min(shadow.by_client, WALL + most), shadow.mode, shadow.value)
  end
end

-- Returns a lock's shadow if that has this value.
function Shadow.own(lock, value)
  local shadow = Shadow.read(lock)
  return shadow and shadow.value == value and shadow
end

-- Whether a section of INFO, which is read once, matches a pattern. One that the server refuses matches none.
local sections = {}
local function info_has(section, pattern)
  sections[section] = sections[section] or try('INFO', section)
  return type(sections[section]) == 'string' and string.find(sections[section], pattern) ~= nil
end

local function has_evicted()
  return info_has('stats', '\nevicted_keys:[1-9]')
end

-- Whether the missing key of a shadow may have been evicted. Otherwise someone has deleted it, and means its lease to end. The count of
-- evictions stays with the process. So the settings count too for a key that may have been elsewhere: a shard's, or one that can lie idle for long.
function Shadow.may_be_evicted(shadow)
  if has_evicted() then
    return true
  end
  local may_have_moved = shadow.ends - moment() > shadow.trust or info_has('cluster', 'cluster_enabled:1')
  return may_have_moved and info_has('memory', '\nmaxmemory:[1-9]') and not info_has('memory', 'policy:noeviction')
end

-- What a lock key contains: false for nothing, and true for a value of another type.
local function content_of(lock)
  local reply = try('GET', lock)
  if type(reply) ~= 'table' then
    return reply
  end
  return string.find(reply.err, 'WRONGTYPE', 1, true) ~= nil or error(reply.err .. ' (GET)', 0)
end

function Shadow.put_back(lock, value, left)
  if has_clock() then
    insist('SET', lock, value, 'PXAT', digits(now() + left))
  else
    insist('SET', lock, value, 'PX', digits(left))
  end
  return value
end

-- What a lock key contains, once a writer's key that the server has lost by itself is back. It may also be GONE, as it is for any
-- missing placeholder or handle: corrected_occupant and a claim put those back.
local function occupant(lock)
  local found = content_of(lock)
  local shadow = not found and Shadow.read(lock)
  if not shadow then
    return found
  end
  local left, is_reprieve = Shadow.time_left(shadow)
  -- No lease rests on a handle. One that is gone may have been resumed and released by an older release.
  if left <= 0 or shadow.by_client == NO_HOLDER and not Shadow.may_be_evicted(shadow) then
    try('HDEL', SHADOWS, lock) -- or a client whose clock is behind would revive it
    return false
  elseif shadow.mode ~= '' then
    return GONE
  elseif shadow.by_client == NO_HOLDER then
    Shadow.cut(lock, shadow, left)
    return GONE
  elseif is_reprieve then
    Shadow.write(lock, moment() + left, NO_REPRIEVE, '', shadow.value)
  elseif Shadow.may_be_evicted(shadow) then
    Shadow.cut(lock, shadow, left)
  else
    Shadow.cut(lock, shadow, shadow.trust) -- by then its holder knows, or can no longer be valid
    return GONE
  end
  return Shadow.put_back(lock, shadow.value, left)
end

