-- Leaves the line and frees the lock. Gives 1 if the lock was ours.
local lock, line = KEYS[1], KEYS[2]
local value, entry, next_waiter = ARGV[1], ARGV[3], ARGV[4]

if entry ~= '' then
    redis.call('ZREM', line, entry)
end
if redis.call('GET', lock) ~= value then
    return 0
end
while next_waiter ~= 'leave' do
    local first = redis.call('ZPOPMIN', line)
    if not first[1] then
        break
    end
    local id, lease, channel = string.match(first[1], '^(%x+) (%d+) (.+)$')
    -- A waiter that has not asked for a whole lease, or has no subscriber, is gone.
    if id and tonumber(first[2]) / 1000 + tonumber(lease) > redis.call('TIME')[1] * 1000 then
        local heard = redis.pcall('PUBLISH', channel, id)
        if type(heard) == 'number' and heard > 0 then
            if next_waiter == 'grant' then
                redis.call('SET', lock, id, 'PX', lease)
                return 1
            end
            break
        end
    end
end
return redis.call('DEL', lock)
