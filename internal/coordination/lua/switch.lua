-- Sets the database switch, later than any setting that a process remembers, and sets it again if Redis has lost it.
-- ARGV: "on" or "off", the caller, and the time that the caller's last call returned, or 0.
-- Returns the setting's time and how many living processes lack it, or nil if another caller has set it since.

local key, switch, caller, setAt = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3])
local SILENT = 2000
local time = now()

local control = {}
local fields = call('HGETALL', key)
for i = 1, #fields, 2 do control[fields[i]] = fields[i + 1] end

local storedAt = tonumber(control.switched_at or 0)
local byAnother = control.switched_by and control.switched_by ~= caller
if setAt > 0 and storedAt > setAt and byAnother then return false end
if setAt == 0 or storedAt ~= setAt or control.switch ~= switch then
  setAt = math.max(storedAt + 1, setAt + 1, time)
  ignoreMemoryLimit(key)
  call('HSET', key, 'switch', switch, 'switched_at', setAt, 'switched_by', caller)
end

local unaware = 0
for process, report in pairs(control) do
  local seenAt = string.match(report, '@(%d+)$')
  local knows = control['knows:' .. process]
  if seenAt and knows and time - seenAt <= SILENT and tonumber(knows) ~= setAt then unaware = unaware + 1 end
end
return { setAt, unaware }
