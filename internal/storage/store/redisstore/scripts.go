package redisstore

import (
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-mqtt/holdfast/internal/storage/store"
)

// The keys, each after the prefix and a colon. Numbers are decimal, but for a
// base, which is 16 hexadecimal digits.
//
//	head      hash    format; owner and op, the mark; bytes, the size of the KV;
//	                  restoring, until a restore has finished; id, see [Head]
//	segments  hash    base → length
//	log:BASE  string  the frames of a segment
//	keys      zset    the keys of the KV, all with score 0
//	values    hash    key → value
//	undo      hash    key → "-", or "+" and the value, before an unfinished update
const format = 1

type keys struct{ prefix, head, segments, keys, values, undo string }

func keysOf(prefix string) keys {
	p := prefix + ":"
	return keys{p, p + "head", p + "segments", p + "keys", p + "values", p + "undo"}
}

func baseName(base store.Position) string { return fmt.Sprintf("%016x", uint64(base)) }

func (k keys) segment(base store.Position) string { return k.prefix + "log:" + baseName(base) }

// with returns the keys that every script is given, and a segment's unless that is empty.
func (k keys) with(segment string) []string {
	all := []string{k.head, k.segments, k.keys, k.values, k.undo, segment}
	if segment == "" {
		return all[:len(all)-1]
	}
	return all
}

// Scripts that may write are refused by a replica, and by a server that cannot
// save. They are not refused at maxmemory: giving memory back takes
// acknowledgements and a checkpoint first, and [Store.Check] stops the publishers.
const (
	mayWrite  = "#!lua flags=allow-oom\n"
	onlyReads = "#!lua flags=no-writes\n"

	prologue = `
local head, segments, keys, values, undo, segment = unpack(KEYS)
local mark = redis.call('HMGET', head, 'owner', 'op')
local owner, op = mark[1] or '', mark[2] or '0'
`
	// anyNumber stands for the number in a claim, which keeps the one that it finds.
	anyNumber = "any"
)

// operation returns a script that runs body if the keys are at the mark in ARGV[1]
// and ARGV[2], and moves them to that in ARGV[3] and ARGV[4]. It returns the mark
// that they are then at. Redis undoes nothing when a script fails half way, so a
// body must be safe to run again.
func operation(body string) *redis.Script {
	return redis.NewScript(mayWrite + prologue + `
local number = ARGV[4]
if ARGV[2] == '` + anyNumber + `' then number = op elseif op ~= ARGV[2] then return {owner, op} end
if owner ~= ARGV[1] then return {owner, op} end
` + body + `
redis.call('HSET', head, 'owner', ARGV[3], 'op', number)
return {ARGV[3], number}`)
}

// damagedReply starts the error of a script that finds a key changed by others.
const damagedReply = "DAMAGED"

var (
	markScript = redis.NewScript(mayWrite + prologue + `return {owner, op}`)

	// fullScript fails if Redis is at its maxmemory.
	fullScript = redis.NewScript("#!lua\nreturn 0")

	inspectScript = redis.NewScript(mayWrite + prologue + `
local found = redis.call('HMGET', head, 'format', 'restoring', 'id')
return {found[1] or '', owner, found[2] or '', tostring(redis.call('EXISTS', unpack(KEYS))), found[3] or '', op}`)

	// format, restoring, the id of what is restored
	claimScript = operation(`
redis.call('HSET', head, 'format', ARGV[5])
if ARGV[6] ~= '' then redis.call('HSET', head, 'restoring', 1, 'id', ARGV[7]) end`)

	// id
	identifyScript = operation(`redis.call('HSET', head, 'id', ARGV[5])`)

	// base, offset, new length, an offset to stretch the string to or 0, frame
	appendScript = operation(`
if redis.call('STRLEN', segment) < tonumber(ARGV[6]) then return redis.error_reply('` + damagedReply + ` segment') end
if ARGV[8] ~= '0' then redis.call('SETRANGE', segment, ARGV[8], '-') end
redis.call('SETRANGE', segment, ARGV[6], ARGV[9])
redis.call('HSET', segments, ARGV[5], ARGV[7])`)

	// base
	removeScript = operation(`
redis.call('DEL', segment)
redis.call('HDEL', segments, ARGV[5])`)

	// "last" or "more", the size of the KV after the last part, the number of
	// deletions, their keys, and then keys and values in turn
	updateScript = operation(`
local function save(key)
	if ARGV[5] == 'last' then return end
	local old = redis.call('HGET', values, key)
	redis.call('HSETNX', undo, key, old and '+' .. old or '-')
end
local sets = 8 + tonumber(ARGV[7])
for i = 8, sets - 1 do
	save(ARGV[i])
	redis.call('ZREM', keys, ARGV[i])
	redis.call('HDEL', values, ARGV[i])
end
for i = sets, #ARGV, 2 do
	save(ARGV[i])
	redis.call('ZADD', keys, 0, ARGV[i])
	redis.call('HSET', values, ARGV[i], ARGV[i + 1])
end
if ARGV[5] == 'last' then
	redis.call('UNLINK', undo)
	redis.call('HSET', head, 'bytes', ARGV[6])
end`)

	// the keys to put back as they were
	undoScript = operation(`
for i = 5, #ARGV do
	local key, old = ARGV[i], redis.call('HGET', undo, ARGV[i])
	if old == '-' then
		redis.call('ZREM', keys, key)
		redis.call('HDEL', values, key)
	elseif old then
		redis.call('ZADD', keys, 0, key)
		redis.call('HSET', values, key, string.sub(old, 2))
	end
	redis.call('HDEL', undo, key)
end`)

	clearScript    = operation(`redis.call('UNLINK', keys, values, undo); redis.call('HDEL', head, 'bytes')`)
	restoredScript = operation(`redis.call('HDEL', head, 'restoring')`)

	// owner
	abandonScript = redis.NewScript(mayWrite + prologue + `
if owner == ARGV[1] then redis.call('DEL', head) end
return 0`)

	// from, to, the most keys, the bytes to stop at. It returns the mark, whether
	// there may be more, and keys and values in turn.
	scanScript = redis.NewScript(onlyReads + prologue + `
local limit, room = tonumber(ARGV[3]), tonumber(ARGV[4])
local found = redis.call('ZRANGE', keys, ARGV[1], ARGV[2], 'BYLEX', 'LIMIT', 0, ARGV[3])
local reply = {owner, op, #found == limit and 'more' or ''}
for i, key in ipairs(found) do
	if room <= 0 then reply[3] = 'more' break end
	local value = redis.call('HGET', values, key)
	if not value then return redis.error_reply('` + damagedReply + ` value') end
	reply[2 * i + 2], reply[2 * i + 3], room = key, value, room - #value
end
return reply`)
)
