-- Readers and permit holders live in a sorted set, scored by expiry. A reader is ":value". A permit
-- holder is "number:value", and a second member, "#number", marks that permit as taken. Meanwhile the
-- lock key contains a placeholder that names the mode, and keeps out writers, plain clients and other modes.

-- The keys and arguments that all these operations start with.
local function holder_at(k, a)
  local value, ttl, mode, permit = unpack(ARGV, a, a + 3)
  return {
    lock = KEYS[k], holders = KEYS[k + 1], value = value, ttl = ttl, placeholder = stem .. mode, mode = mode,
    permit = permit, member = permit .. ':' .. value, mark = permit ~= '' and '#' .. permit,
  }
end

-- Whether the lock key is free or has this placeholder. If so, only live holders are left in the set.
local function is_open(holder)
  local found = corrected_occupant(holder.lock, holder.holders)
  if found == holder.placeholder then
    drop_expired_holders(holder.lock, holder.holders, found)
    return true
  elseif not found then
    -- Holders whose placeholder has vanished may have overlapped a writer: they must learn of the loss.
    call('ZREMRANGEBYSCORE', holder.holders, '-inf', '+inf')
    followed[holder.lock] = nil
  end
  return not found
end

-- When the holder of the permit expires, or false if it is free.
local function permit_taken_until(holder)
  return holder.mark and call('ZSCORE', holder.holders, holder.mark)
end

-- A late acquire or repair may find its reader there already, with a later expiry that a lease relies on.
local function latest_of(holder, expiry)
  return holder.mark and expiry or math.max(expiry, tonumber(call('ZSCORE', holder.holders, holder.member) or 0))
end

local function add_holder(holder, expiry)
  Shadow.write(field_of(holder.holders, holder.member), expiry, WALL + expiry - now(), holder.mode, holder.value)
  set_expiry(holder.holders, holder.member, expiry)
  if expiry > (followed[holder.lock] or 0) then
    follow_last_holder(holder.lock, holder.holders, holder.placeholder)
  end
  return YES
end

local function expiry_of(holder)
  return is_open(holder) and tonumber(call('ZSCORE', holder.holders, holder.member) or '')
end

-- Whether a holder is still in the set of a lock whose shadow is of its mode.
local function is_shaded(holder)
  local shadow = Shadow.read(holder.lock)
  return shadow and shadow.mode == holder.mode and call('ZSCORE', holder.holders, holder.member)
end

-- Takes a holder out of a lock whose placeholder has been deleted or overwritten, so that its shadow goes with the last of them.
local function remove_lost_holder(line, holder, ticket)
  if is_shaded(holder) then
    call('ZREM', holder.holders, holder.member, holder.mark or holder.member)
    shade_holders(holder.lock, holder.holders, holder.placeholder, last_holder(holder.holders))
    if contended then
      wake_line(line, ticket, holder.lock, holder.holders)
    end
  end
end

local function remove_holder(line, holder, ticket)
  local expiry = expiry_of(holder)
  call('HDEL', SHADOWS, field_of(holder.holders, holder.member))
  if not expiry then
    remove_lost_holder(line, holder, ticket)
    return false
  end
  call('ZREM', holder.holders, holder.member, holder.mark or holder.member)
  if expiry >= (followed[holder.lock] or 0) then
    follow_last_holder(holder.lock, holder.holders, holder.placeholder)
  end
  pass_turn(line, ticket, holder.lock, holder.holders, holder.mode, holder.permit)
  return true
end

-- Acquire. If only its choice of permit was wrong, replies with some that are free, so that the next try can hit.
function ops.a(line, k, a)
  local holder, ticket = holder_at(k, a), ARGV[a + 4]
  local lock, holders, mode, expiry = holder.lock, holder.holders, holder.mode, now() + holder.ttl
  if not is_open(holder) then
    return refuse(lock, holders)
  end
  local taken = permit_taken_until(holder)
  local room = (taken or contended) and room_among(lock, holders, mode)
  if room and (room < 1 or must_yield(line, ticket, mode, room, lock, holders)) then
    return refusal(ttl_of_those_until(holders, taken))
  elseif taken then
    return refusal(ttl_of_those_until(holders, taken), free_permits(lock, holders, mode, holder.permit))
  end
  add_holder(holder, latest_of(holder, expiry))
  -- A waiter that had both a permit and a place would keep a second permit from the next.
  if contended and holder.mark and ticket ~= '' and drop_place(line, ticket) then
    wake_first_afterwards(line, ticket, lock, holders)
  end
  return YES
end

-- Renew.
function ops.n(_, k, a)
  local holder = holder_at(k, a)
  if is_barred(KEYS[k + 2], holder.value) then
    return BARRED
  end
  local expiry = expiry_of(holder)
  return expiry and add_holder(holder, math.max(expiry, now() + holder.ttl)) or NO
end

-- Repair. It also puts back the placeholder of a lock that is GONE, as a writer's repair does its key.
function ops.p(_, k, a)
  local holder = holder_at(k, a)
  if is_barred(KEYS[k + 2], holder.value) then
    return NO
  elseif corrected_occupant(holder.lock, holder.holders) == GONE and is_shaded(holder) then
    follow_last_holder(holder.lock, holder.holders, holder.placeholder)
  end
  if not is_open(holder) or permit_taken_until(holder) then
    return NO
  end
  return add_holder(holder, latest_of(holder, now() + holder.ttl))
end

-- Release.
function ops.r(line, k, a)
  local holder = holder_at(k, a)
  local removed = remove_holder(line, holder, ARGV[a + 4])
  return is_barred(KEYS[k + 2], holder.value) and BARRED or removed and YES or NO
end

