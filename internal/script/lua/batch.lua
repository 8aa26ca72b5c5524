-- Runs a batch in order, and replies with one entry for each operation, then the server's identity
-- if ARGV[3] asks for it. ARGV[2] has three characters for each operation: its code, and how many
-- keys and arguments it takes. KEYS starts with the line of each.

local plan = ARGV[2]
local size = #plan / 3

-- On this error go-redis drops the connection, and the next one may find the new master.
local REPLICA = 'READONLY the server is a replica, and only masters vote'

lines_exist = size > 0 and call('EXISTS', unpack(KEYS, 1, size)) > 0
if lines_exist or ARGV[3] == '1' or string.find(plan, '[^ANR%d]') then
  load_the_rest()
end

local identity
if ARGV[3] == '1' then
  local ok, reply = pcall(ops.identify)
  identity = ok and reply or { 'error', reply }
  if identity[4] == 'slave' or identity[4] == 'replica' then
    return redis.error_reply(REPLICA)
  end
end

local pcall, byte, sub = pcall, string.byte, string.sub
local replies, k, a = {}, size + 1, 4
for i = 1, size do
  local keys, args = byte(plan, 3 * i - 1, 3 * i)
  local ok, reply = pcall(ops[sub(plan, 3 * i - 2, 3 * i - 2)], KEYS[i], k, a)
  if not ok then
    if string.find(reply, 'READONLY', 1, true) then
      return redis.error_reply(REPLICA)
    end
    reply = { 'error', reply }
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
