-- Adds to the stream of drops. ARGV: how many records to keep, then each place. Returns the last record's ID.

local key = KEYS[1]
local READ_WITHIN = 10000
call('XDEL', key, '0-0') -- as ignoreMemoryLimit does

local newest = call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
-- A reader needs a record to hold on to, or it could not tell an empty stream from one that was lost.
local last = newest and newest[1] or call('XADD', key, '*', 'place', '')
if now() - string.match(last, '^%d+') > READ_WITHIN then call('XTRIM', key, 'MINID', last) end
for i = 2, #ARGV do last = call('XADD', key, 'MAXLEN', ARGV[1], '*', 'place', ARGV[i]) end
return last
