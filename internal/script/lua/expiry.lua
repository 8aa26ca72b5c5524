-- Expiries are times on a server's clock, so they go wrong when that clock is set, or when a key moves
-- to a server with another. They are corrected whenever someone finds a lock taken.

-- The TTL that a lock value states, or nil if the value is another library's.
local function ttl_in(value)
  return tonumber(string.match(value, '^redlock:[^:]*:([1-9]%d*):') or '')
end

-- The same for a member of a set of holders.
local function ttl_of(member)
  return tonumber(string.match(member, '^%d*:redlock:[^:]*:([1-9]%d*):') or '')
end

local function is_holder(member)
  return string.find(member, '^%d*:') ~= nil
end

-- The latest that a holder can expire, since its last renewal is in the past.
local function latest_expiry(member)
  return assert(is_holder(member), 'ERR not a holder') and now() + (ttl_of(member) or math.huge)
end

local function is_mark(member)
  return string.find(member, '^#%d+$') ~= nil
end

local function is_placeholder(found)
  return found == stem .. 'readers' or type(found) == 'string' and string.sub(found, 1, #stem + 8) == stem .. 'permits:'
end

-- Makes the lock key and the set of holders last exactly as long as the last holder.
local followed = {} -- the expiry that this batch has given each lock key
local function follow_last_holder(lock, holders, placeholder)
  local expiry = tonumber(call('ZRANGE', holders, -1, -1, 'WITHSCORES')[2] or '')
  followed[lock] = nil
  if expiry then
    call('SET', lock, placeholder, 'PXAT', digits(expiry))
    call('PEXPIREAT', holders, digits(expiry))
    followed[lock] = expiry
  else
    call('DEL', lock)
  end
end

local dropped_at = {} -- by set of holders
local function drop_expired_holders(holders)
  if dropped_at[holders] ~= now() then
    call('ZREMRANGEBYSCORE', holders, '-inf', now())
    dropped_at[holders] = now()
  end
end

-- How far the holders' expiries are behind this server's clock. A slot's move keeps the lock key's time
-- left, which was that of the last holder, but it does not convert the times inside the set.
local function lag_of(lock, last_expiry)
  local left = call('PTTL', lock)
  if left < 0 or now() + left == last_expiry then
    return 0
  end
  -- Time passes during a batch. Readings on both sides of PTTL tell that from a true lag: a false one
  -- would keep dead holders alive.
  local before = now(true)
  left = call('PTTL', lock)
  local least, most = before + left - last_expiry, now(true) + left - last_expiry
  return (least > 1 or most < -1) and most or 0
end

local function correct_holders(lock, holders, placeholder)
  local last = call('ZRANGE', holders, -1, -1, 'WITHSCORES')
  if not (last[1] and pcall(now)) then -- a writer needs no TIME
    return
  end
  local expiry = tonumber(last[2])
  local lag = lag_of(lock, expiry)
  if lag == 0 and expiry <= latest_expiry(last[1]) then
    return
  end
  local members = call('ZRANGE', holders, 0, -1, 'WITHSCORES')
  for i = 1, #members, 2 do
    local member = members[i]
    if not is_mark(member) then
      expiry = digits(math.min(members[i + 1] + lag, latest_expiry(member)))
      call('ZADD', holders, expiry, member)
      local permit = string.match(member, '^%d+')
      if permit then
        call('ZADD', holders, expiry, '#' .. permit)
      end
    end
  end
  follow_last_holder(lock, holders, placeholder)
end

-- Returns what the lock key contains, once no holder has more than its own TTL left, and none has less
-- than it had before a move.
local corrected = {}
local function corrected_occupant(lock, holders)
  local found = occupant(lock)
  if type(found) == 'string' and not corrected[lock] then
    local ttl = ttl_in(found)
    if is_placeholder(found) then
      correct_holders(lock, holders, found)
    elseif ttl and call('PTTL', lock) > ttl then
      call('PEXPIRE', lock, digits(ttl))
    end
    corrected[lock] = true
  end
  return found
end

local function longest_ttl_of(members)
  local longest = 0
  for _, member in ipairs(members) do
    longest = math.max(longest, ttl_of(member) or 0)
  end
  return longest
end

-- The reply that refuses an acquire. It tells a holder's TTL if that is above the client's MaxTTL: the client's
-- quarantine is then too short for the nodes that may have forgotten this lock.
local function refusal(ttl, free_permits)
  ttl = MAX_TTL ~= '0' and ttl > tonumber(MAX_TTL) and ttl or 0
  return (ttl > 0 or free_permits) and { 'refused', free_permits or {}, ttl } or NO
end

-- Refuses an acquire that every holder of the lock would keep out.
local longest_ttls = {} -- once for a batch, or a crowd's would be quadratic
function refuse(lock, holders)
  local found = corrected_occupant(lock, holders)
  if MAX_TTL == '0' or type(found) ~= 'string' then
    return NO
  elseif not is_placeholder(found) then
    return refusal(ttl_in(found) or 0)
  end
  longest_ttls[lock] = longest_ttls[lock] or longest_ttl_of(call('ZRANGE', holders, 0, -1))
  return refusal(longest_ttls[lock])
end

