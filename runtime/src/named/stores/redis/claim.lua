-- Takes the lock, or joins the line for it. Gives -1 if it is taken, and else the holder's time to live.
local lock, line = KEYS[1], KEYS[2]
local value, lease, entry = ARGV[1], ARGV[2], ARGV[3]

local holder = redis.call('GET', lock)
if not holder or holder == value then
    redis.call('SET', lock, value, 'PX', lease)
    redis.call('ZREM', line, entry)
    return -1
end
if entry ~= '' then
    local time = redis.call('TIME')
    redis.call('ZADD', line, time[1] .. string.format('%06d', time[2]), entry)
    if redis.call('PTTL', line) < tonumber(lease) then
        redis.call('PEXPIRE', line, lease)
    end
end
local ttl = redis.call('PTTL', lock)
return ttl < 0 and tonumber(lease) or ttl
