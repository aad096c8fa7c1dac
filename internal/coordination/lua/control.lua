-- Reports in for one process. Returns its share of the loads that may run at once, the database
-- switch, whether the share is its fair one, and whether the others leave too little for that.

local key = KEYS[1]
requireVersion(key)
local process, limit, share, running, switchedAt, switch = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[5], ARGV[6]
local insists = ARGV[7] == '1'
local SILENT, SETTLING = 2000, 600
local time = now()
ignoreMemoryLimit(key)

local control, processes, taken = {}, 1, 0
local fields = redis.call('HGETALL', key)
for i = 1, #fields, 2 do
  local held, seenAt = string.match(fields[i + 1], '^(%d+)@(%d+)$')
  if not held then
    control[fields[i]] = fields[i + 1]
  elseif time - seenAt > SILENT then
    redis.call('HDEL', key, fields[i], 'knows:' .. fields[i])
  elseif fields[i] ~= process then
    processes, taken = processes + 1, taken + held
  end
end

-- Processes remember the switch, so it outlives a Redis that is emptied.
if tonumber(switchedAt) > tonumber(control.switched_at or 0) then
  control.switched_at, control.switch = switchedAt, switch
  redis.call('HSET', key, 'switched_at', switchedAt, 'switch', switch)
  redis.call('HDEL', key, 'switched_by')
end
redis.call('HSET', key, 'knows:' .. process, switchedAt) -- switch.lua waits for this

local fair = math.max(1, math.floor(limit / processes))
local granted = insists and fair or math.max(0, math.min(fair, limit - taken))
-- After a silence, others may hold shares that they have not reported again.
if time - (control.heard_at or 0) > SILENT / 2 then control.heard_since = time end
if time - control.heard_since < SETTLING then
  granted = math.min(granted, share)
end
-- The old share counts until the process has heard of the new one.
redis.call('HSET', key, process, string.format('%d@%d', math.max(granted, share, running), time), 'heard_at', time, 'heard_since', control.heard_since)
return { granted, control.switched_at or '0', control.switch or 'on', granted == fair and 1 or 0, limit - taken < fair and 1 or 0 }
