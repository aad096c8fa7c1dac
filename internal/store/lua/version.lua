-- Fails on a Redis before 6.2, which lacks this command among others that Freshet needs. KEYS[1] is a hash.
-- Asking for the version would take a wider ACL.
call('HRANDFIELD', KEYS[1])

