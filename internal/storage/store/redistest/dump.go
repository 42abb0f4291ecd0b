package redistest

import (
	"fmt"
	"slices"
	"strings"
)

// Dump returns the commands that would make the server's keys, a line for each.
func (s *Server) Dump() string {
	var lines []string
	add := func(command string, key, field, value any) {
		lines = append(lines, fmt.Sprintf("%s %q %q %q\n", command, key, field, value))
	}
	for _, key := range s.Do("KEYS", "*").([]any) {
		switch s.Do("TYPE", key) {
		case "string":
			add("SETRANGE", key, "0", s.Do("GET", key))
		case "hash":
			for p := range slices.Chunk(s.Do("HGETALL", key).([]any), 2) {
				add("HSET", key, p[0], p[1])
			}
		default:
			for p := range slices.Chunk(s.Do("ZRANGE", key, 0, -1, "WITHSCORES").([]any), 2) {
				add("ZADD", key, p[1], p[0])
			}
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "")
}

// Load replaces the server's keys with those of a dump.
func (s *Server) Load(dump string) {
	s.Do("FLUSHALL")
	for line := range strings.Lines(dump) {
		var command, key, field, value string
		_, err := fmt.Sscanf(line, "%s %q %q %q", &command, &key, &field, &value)
		s.must(err)
		s.Do(command, key, field, value)
	}
}
