-- Writes back a shard's state with new epochs, and holds its projector off.

local seed, hold, timeline, cursor, gtids, offset, freshAt, views, quietUntil = unpack(ARGV)
local epoch = newEpoch(seed)
call('DEL', KEYS[1])
for view in string.gmatch(views, '%S+') do call('HSET', KEYS[1], 'e:' .. view, epoch) end
return call('HSET', KEYS[1], 'timeline', timeline, 'cursor', cursor, 'gtids', gtids, 'offset', offset, 'fresh_at', freshAt,
  'views', views, 'held_until', now() + hold, 'quiet_until', quietUntil)
