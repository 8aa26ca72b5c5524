-- What a server says of itself, and of a lock.

-- Reads a record that the library can write anew, so that anything else there counts as none.
local function read_record(key, pattern)
  local text = try('GET', key)
  return string.match(type(text) == 'string' and text or '', pattern)
end

local SESSION_LENGTH = 100 -- in milliseconds, as in script.go; an announcement must outlast its session by a MaxTTL

-- Returns a longer MaxTTL than the client's, if one is in use, and for how long that holds. Otherwise it
-- records the client's, if asked to.
local function longest_max_ttl(record, announce)
  local longest = tonumber(read_record(record, '^%d+$') or 0)
  local own, left = tonumber(MAX_TTL), longest > 0 and call('PTTL', record) or 0
  if longest > own and left > 0 then
    return longest, left
  end
  local needed = own + SESSION_LENGTH
  if announce and (longest ~= own or left < needed) then
    -- The slack spares most calls a write. A server that refuses writes still answers.
    try('SET', record, MAX_TTL, 'PX', digits(needed + math.min(own / 2, 400)))
  end
  return 0, 0
end

-- How long ago any client first saw this replication id. A record from the future starts anew, or after a
-- clock was set back every new client would wait until it had caught up.
local function promotion_age(record, id)
  local recorded, since = read_record(record, '^(%x+) (%d+)$')
  if recorded == id and tonumber(since) <= now() then
    return now() - since
  end
  try('SET', record, id .. ' ' .. digits(now())) -- a server that refuses writes still answers
  return 0
end

-- INFO runs in the script so that it describes the very process that answers the batch. For a client
-- with a quarantine, the last three keys are the records of the server's promotion, its age and the longest MaxTTL.
function ops.identify(announce)
  local server, replication = call('INFO', 'server'), call('INFO', 'replication')
  local identity = {
    field(server, 'run_id'), field(server, 'uptime_in_seconds'),
    field(server, '_mode'), -- redis_mode, or Valkey's server_mode
    field(replication, 'role'), field(replication, 'master_replid'), field(replication, 'master_replid2'),
    field(server, 'server_name'), -- Redis has none
  }
  if MAX_TTL ~= '0' then
    local is_marked, marker = pcall(marker_of, identity[1], identity[3] == 'cluster')
    identity[8] = is_marked and marker or parts.failure(marker, 0, 1, 49)
    identity[9] = string.find(identity[6], '[^0]') and has_clock() and promotion_age(KEYS[#KEYS - 2], identity[5]) or 0
    identity[10], identity[11] = longest_max_ttl(KEYS[#KEYS], announce)
    local id, since, other = read_record(KEYS[#KEYS - 1], '^(%w+) (%d+) (%d+)$')
    if id == identity[1] then
      -- Without TIME the note's age is unknown, as if it were from the future.
      identity[12] = has_clock() and now() - since or -1
      identity[13] = has_clock() and other ~= '0' and now() - other or -1
    end
  end
  return identity
end

-- Note: records that this process has had its data for so many milliseconds, and how long ago another
-- last answered in its place, if one has.
function ops.T(_, k, a)
  local id, age, other_age = unpack(ARGV, a, a + 2)
  local other = tonumber(other_age) < 0 and 0 or math.max(now() - other_age, 1)
  call('SET', KEYS[k], id .. ' ' .. digits(math.max(now() - age, 0)) .. ' ' .. digits(other))
  return YES
end

-- Inspect: the lock key, its time left, the clients in line, and each reader or permit holder
-- with its time left. A lock that is GONE shows what its shadow has.
function ops.I(line, k)
  local lock, holders = KEYS[k], KEYS[k + 1]
  local found = occupant(lock)
  if found == GONE or is_placeholder(found) then
    found = recover_holders(lock, holders, found)
  end
  local shadow = found == GONE and Shadow.read(lock)
  if shadow then
    found = shadow.mode == '' and shadow.value or stem .. shadow.mode
  end
  local view = { 'view', found == true and 1 or found or 0, shadow and Shadow.time_left(shadow) or call('PTTL', lock), 0 }
  if contended and has_clock() then
    local clients = {}
    for _, place in ipairs(call('ZRANGE', line, 0, -1)) do
      local client = string.sub(place, 17, 32)
      if is_live(place) and not clients[client] then
        clients[client], view[4] = true, view[4] + 1
      end
    end
  end
  local members = call('ZRANGE', holders, 0, -1, 'WITHSCORES')
  local lag = members[1] and not shadow and is_placeholder(found) and lag_of(lock, tonumber(members[#members])) or 0
  for i = 1, #members, 2 do
    local left = math.min(members[i + 1] + lag - now(), shadow and view[3] or math.huge)
    if left > 0 and not is_mark(members[i]) then
      view[#view + 1] = members[i]
      view[#view + 1] = left
    end
  end
  if shadow and #view == 4 then -- the last holder stands for any others, whose set has gone
    view[5], view[6] = ':' .. shadow.value, view[3]
  end
  return view
end
