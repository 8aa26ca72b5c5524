-- What a server says of itself, and of a lock.

-- INFO runs in the script so that it describes the very process that answers the batch.
function ops.identify()
  local server, replication = call('INFO', 'server'), call('INFO', 'replication')
  local function field(info, name)
    local _, colon = string.find(info, name .. ':', 1, true)
    return colon and string.match(info, '^[^\r\n]*', colon + 1) or ''
  end
  return {
    field(server, 'run_id'), field(server, 'uptime_in_seconds'),
    field(server, '_mode'), -- redis_mode, or Valkey's server_mode
    field(replication, 'role'), field(replication, 'master_replid'), field(replication, 'master_replid2'),
  }
end

-- Promotion age: replies with 1 more than the milliseconds since any client first saw this
-- replication id. The 1 keeps the reply apart from NO.
function ops.G(_, k, a)
  local id, since = string.match(call('GET', KEYS[k]) or '', '^(%x+) (%d+)$')
  if id == ARGV[a] then
    return math.max(now() - tonumber(since), 0) + 1
  end
  call('SET', KEYS[k], ARGV[a] .. string.format(' %d', now()))
  return 1
end

-- Inspect: the lock key, its time left, the live places in line, and each reader or permit holder
-- with its time left.
function ops.I(line, k)
  local lock, holders = KEYS[k], KEYS[k + 1]
  local found = occupant(lock)
  local view = { 'view', found == true and 1 or found or 0, call('PTTL', lock), 0 }
  if lines_exist and has_clock() then
    for _, place in ipairs(call('ZRANGE', line, 0, -1)) do
      view[4] = view[4] + (is_live(place) and 1 or 0)
    end
  end
  local members = call('ZRANGE', holders, 0, -1, 'WITHSCORES')
  for i = 1, #members, 2 do
    local left = tonumber(members[i + 1]) - now()
    if left > 0 and string.sub(members[i], 1, 1) ~= '#' then
      view[#view + 1] = members[i]
      view[#view + 1] = left
    end
  end
  return view
end
