-- Adds sales to a desk's calls, and keeps the most urgent. ARGV: how many to keep, then (rank, sale) pairs.

ignoreMemoryLimit(KEYS[1], 'ZREM')
for i = 2, #ARGV, 2 do call('ZADD', KEYS[1], ARGV[i], ARGV[i + 1]) end
return call('ZREMRANGEBYRANK', KEYS[1], ARGV[1], -1)
