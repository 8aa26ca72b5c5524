-- Runs a batch in order, and replies with one entry for each operation, then the server's identity
-- if it is asked for. KEYS starts with the line of each operation, and the barred set of each exclusive
-- release. ARGV starts with:
--   1  the stem of companion keys
--   2  three characters for each operation: its code, and how many keys and arguments it takes
--   3  0 for no identity, 1 for the identity, and 2 to announce the client's MaxTTL as well
--   4  the client's MaxTTL
--   5  how many keys there are of those first two kinds
--   6  by how many milliseconds an announcement must outlast its MaxTTL

local plan = ARGV[2]
local size = #plan / 3

-- On this error go-redis drops the connection, and the next one may find the new master.
local REPLICA = 'READONLY the server is a replica, and only masters vote'

local watched = tonumber(ARGV[5])
contended, next_barred = size > 0 and call('EXISTS', unpack(KEYS, 1, watched)) > 0, size + 1
if contended or ARGV[3] ~= '0' or string.find(plan, '[^ANR%d]') then
  load_the_rest()
end

local identity
if ARGV[3] ~= '0' then
  local ok, reply = pcall(ops.identify, ARGV[3] == '2')
  identity = ok and reply or { 'error', reply }
  if identity[4] == 'slave' or identity[4] == 'replica' then
    return redis.error_reply(REPLICA)
  end
end

local pcall, byte, sub = pcall, string.byte, string.sub
local replies, k, a = {}, watched + 1, 7
for i = 1, size do
  local keys, args = byte(plan, 3 * i - 1, 3 * i)
  local ok, reply = pcall(ops[sub(plan, 3 * i - 2, 3 * i - 2)], KEYS[i], k, a)
  if not ok then
    if string.find(reply, 'READONLY', 1, true) then
      return redis.error_reply(REPLICA)
    end
    load_the_rest()
    local damaged = damaged_companions(KEYS[i], k, k + keys - 49)[1]
    reply = damaged and { 'damaged', damaged } or { 'error', reply }
  end
  replies[i] = reply
  k, a = k + keys - 48, a + args - 48
end
if afterwards then
  for _, complete in pairs(afterwards) do
    pcall(complete) -- the reply is a refusal with or without it
  end
end
replies[size + 1] = identity
return replies
