-- The expiries of readers and permit holders.

-- The lock value in a member of a set of holders.
local function value_in(member)
  return string.match(member, '^%d*:(.*)') or ''
end

local function is_holder(member)
  return string.find(member, '^%d*:') ~= nil
end

-- The latest that a holder can expire, since its last renewal is in the past.
local function latest_expiry(member)
  return assert(is_holder(member), 'ERR not a holder') and now() + (longest_life_of(value_in(member)) or math.huge)
end

local function is_mark(member)
  return string.find(member, '^#%d+$') ~= nil
end

-- The field of a holder's own shadow. A holder of an older release has none.
local function field_of(holders, member)
  return value_in(member) .. holders
end

local LASTING = 'key' -- the mode of the field by which sweep.lua finds a companion that has no expiry

-- The member that expires last and its expiry, unless the set is empty.
local function last_holder(holders)
  local last = call('ZRANGE', holders, -1, -1, 'WITHSCORES')
  return last[1], tonumber(last[2] or '')
end

-- Gives the lock the shadow of its last holder. The set is the shadow of all the others, so it has no expiry. But it keeps
-- one under a holder of an older release, which would empty it and leave the lock's shadow behind.
local function shade_holders(lock, holders, placeholder, last, expiry)
  local shadow = last and Shadow.read(field_of(holders, last))
  if shadow then
    Shadow.write(holders, expiry, shadow.by_client, LASTING, lock)
    Shadow.write(lock, expiry, shadow.by_client, string.sub(placeholder, #stem + 1), shadow.value)
    call('PERSIST', holders)
    return
  end
  call('HDEL', SHADOWS, lock, holders)
  if last then
    call('PEXPIRE', holders, digits(expiry - now()))
  end
end

-- Makes the lock key last exactly as long as the last holder.
local followed = {} -- the expiry that this batch has given each lock key
local function follow_last_holder(lock, holders, placeholder)
  local last, expiry = last_holder(holders)
  followed[lock] = nil
  if last then
    call('SET', lock, placeholder, 'PXAT', digits(expiry))
  else
    call('DEL', lock)
  end
  shade_holders(lock, holders, placeholder, last, expiry)
  followed[lock] = expiry
end

local function set_expiry(holders, member, expiry)
  local permit = string.match(member, '^%d+')
  if permit then
    call('ZADD', holders, expiry, member, expiry, '#' .. permit)
  else
    call('ZADD', holders, expiry, member)
  end
end

-- Is set_expiry for anyone but the holder. Its end by a client's clock can only come sooner.
local function move_expiry(holders, member, expiry, by_client)
  local field = field_of(holders, member)
  local shadow = Shadow.read(field)
  if shadow then
    Shadow.write(field, expiry, math.min(shadow.by_client, by_client or math.huge), shadow.mode, shadow.value)
  end
  set_expiry(holders, member, digits(expiry))
end

-- Gives a holder that has expired its reprieve, if it is due one, and reports whether it was.
local function reprieve(holders, member)
  local field = field_of(holders, member)
  local shadow = Shadow.read(field)
  local left = shadow and math.min(shadow.by_client - WALL, shadow.trust) or 0
  if left > 0 then
    move_expiry(holders, member, now() + left, NO_REPRIEVE)
  elseif shadow then
    call('HDEL', SHADOWS, field)
  end
  return left > 0
end

local dropped_at = {} -- by set of holders
function drop_expired_holders(lock, holders, placeholder)
  if dropped_at[holders] == now() then
    return
  end
  local is_extended = false
  for _, member in ipairs(call('ZRANGE', holders, '-inf', now(), 'BYSCORE')) do
    if not is_mark(member) and reprieve(holders, member) then
      is_extended = true
    end
  end
  call('ZREMRANGEBYSCORE', holders, '-inf', now())
  dropped_at[holders] = now()
  if is_extended then
    follow_last_holder(lock, holders, placeholder)
  end
end

-- Takes what was found at a lock key, which is a placeholder or GONE, and returns the lock's occupant. It puts back a placeholder
-- that the server has lost by itself. A lock that has lost its set is GONE too, since nobody knows who holds it.
function recover_holders(lock, holders, found)
  local set_left = call('PTTL', holders)
  local shadow = (found == GONE or set_left == -2) and has_clock() and Shadow.read(lock)
  if not shadow or shadow.mode == '' then
    return found
  end
  local left, is_reprieve = Shadow.time_left(shadow)
  if left <= 0 then
    return found
  elseif set_left == -1 and (is_reprieve or Shadow.may_be_evicted(shadow)) then
    drop_expired_holders(lock, holders, stem .. shadow.mode)
    follow_last_holder(lock, holders, stem .. shadow.mode)
    return content_of(lock)
  elseif is_reprieve then
    Shadow.write(lock, now() + left, NO_REPRIEVE, shadow.mode, shadow.value)
  else
    -- A holder whose key outlasts its trust trusts it for a MaxTTL, and no other holder trusts it for longer.
    Shadow.cut(lock, shadow, shadow.trust)
  end
  return GONE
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

local function correct_expiries(lock, holders, placeholder, last, expiry)
  local lag = lag_of(lock, expiry)
  if lag == 0 and expiry <= latest_expiry(last) then
    return
  end
  local members = call('ZRANGE', holders, 0, -1, 'WITHSCORES')
  for i = 1, #members, 2 do
    local member = members[i]
    if not is_mark(member) then
      move_expiry(holders, member, math.min(members[i + 1] + lag, latest_expiry(member)))
    end
  end
  follow_last_holder(lock, holders, placeholder)
end

function correct_holders(lock, holders, placeholder)
  local last, expiry = last_holder(holders)
  if last and has_clock() then -- a writer needs no TIME
    correct_expiries(lock, holders, placeholder, last, expiry)
    drop_expired_holders(lock, holders, placeholder)
  end
end

function longest_ttl_of(members)
  local longest = 0
  for _, member in ipairs(members) do
    longest = math.max(longest, ttl_in(value_in(member)) or 0)
  end
  return longest
end

