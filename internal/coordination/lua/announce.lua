-- Sets one field of a hash, though Redis is full.

ignoreMemoryLimit(KEYS[1])
return call('HSET', KEYS[1], ARGV[1], ARGV[2])
