-- A lease passes to another process by way of a handle's value, so that the key is never free. Only the swap to that
-- value sets an expiry. So the time that it has left tells when a server got it, and whether that was before its last start.

-- A handle's value gets no reprieve, which could make one that a snapshot has brought back outlast the quarantine.
local function shade_handle(lock, handle, millis)
  Shadow.write(lock, moment() + millis, NO_HOLDER, '', handle)
end

-- The record of a handle until it is resumed. It has no expiry, so it cannot be evicted. An older release leaves the shadow
-- of a handle that it resumes, but it overwrites this. So only while this is there may the key come back from its shadow.
local UNSPENT = 'unspent'

-- Swap: puts the handle's value in the place of the lease's.
function ops.S(_, k, a)
  local lock, barred = KEYS[k], KEYS[k + 1]
  local handle, lease, ttl = unpack(ARGV, a, a + 2)
  if is_barred(barred, lease) then
    return BARRED
  elseif occupant(lock) ~= lease then
    return NO
  end
  shade_handle(lock, handle, ttl)
  call('SET', lock, handle, 'PX', ttl)
  Shadow.write(KEYS[k + 2], moment() + ttl, WALL + ttl, LASTING, lock)
  call('SET', KEYS[k + 2], UNSPENT)
  return YES
end

-- The mark of the handle that a value is a try for.
local function handle_of(value)
  return type(value) == 'string' and string.match(value, '^redlock:[^:]*%.h([^:]+)')
end

-- Whether a handle was released by force, or resumed. The keys at k are the lock, its barred set and its record.
local function is_spent(k, handle)
  return is_barred(KEYS[k + 1], handle) or content_of(KEYS[k + 2]) == handle
end

-- Claim: puts a try's value in the place of the handle's, whoever is in line. It replies with the fence and the key's
-- time left. Until the winner has spent the handle, another try's value may yet be undone.
function ops.Q(_, k, a)
  local lock, counter = KEYS[k], KEYS[k + 3]
  local value, handle, proposal = unpack(ARGV, a, a + 2)
  moment() -- read before the key's expiry is, so that the shadow does not outlast the key
  local found = occupant(lock)
  local shadow = found == GONE and Shadow.own(lock, handle)
  if shadow and shadow.by_client == NO_HOLDER and content_of(KEYS[k + 2]) == UNSPENT then
    found = Shadow.put_back(lock, handle, (Shadow.time_left(shadow)))
  end
  local left = call('PTTL', lock)
  if left <= 0 or is_spent(k, handle) or is_barred(KEYS[k + 1], value) then
    return NO
  elseif found ~= handle then
    return handle_of(found) == handle_of(value) and { 'contested' } or NO
  end
  local fence = draw_fence(counter, proposal, call('SET', counter, proposal, 'GET')) or error(CLOCKS, 0)
  shade(lock, value, left)
  call('SET', lock, value, 'KEEPTTL')
  return { 'claimed', fence, left }
end

-- Restore: undoes a claim. If nobody may have the key by the handle any more, the key is freed.
function ops.B(line, k, a)
  local lock, barred, value, handle = KEYS[k], KEYS[k + 1], ARGV[a], ARGV[a + 1]
  moment() -- as in a claim
  local found, shadow = occupant(lock), Shadow.own(lock, value)
  if found ~= value then
    -- The claim may be yet to come, and would keep the key from the handle for as long as that lasts.
    if found == handle or found == GONE or handle_of(found) == handle_of(value) then
      bar(barred, value, digits(longest_life_of(handle)))
    end
    return NO
  elseif is_spent(k, handle) or is_barred(barred, value) or shadow and shadow.by_client == NO_REPRIEVE then
    remove(line, lock, value, '') -- a try that has had its reprieve has outlasted the handle
  else
    shade_handle(lock, handle, call('PTTL', lock))
    call('SET', lock, handle, 'KEEPTTL')
  end
  return YES
end

-- Spend: removes what is left of a handle that was resumed. The record only spares its other copies a wait, so the next
-- hand-over may overwrite it.
function ops.U(line, k, a)
  try('SET', KEYS[k + 1], ARGV[a], 'PX', ARGV[a + 1])
  remove(line, KEYS[k], ARGV[a], '')
  shorten(KEYS[k], ARGV[a + 2], ARGV[a + 3] + 0) -- the winner, whose crash should not cost the key all the handle's time
  return YES
end

