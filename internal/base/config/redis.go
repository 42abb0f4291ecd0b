package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Redis is what persistence.redis_uri says.
type Redis struct {
	Network string   // tcp or unix
	Addrs   []string // the server, or with Master its Sentinels
	DB      int
	Prefix  string // of the keys, which go on with a colon

	Username, Password string

	Master                             string
	SentinelUsername, SentinelPassword string

	TLS                       bool
	CAFile, CertFile, KeyFile string
}

// String says where the keys are, and holds no secret.
func (r Redis) String() string {
	at := strings.Join(r.Addrs, ",")
	if r.Master != "" {
		at = fmt.Sprintf("master %s of Sentinel %s", r.Master, at)
	}
	return fmt.Sprintf("%s (database %d, prefix %s)", at, r.DB, r.Prefix)
}

var (
	redisName = regexp.MustCompile(`^[\w.:{}-]{1,128}$`)
	redisHost = regexp.MustCompile(`^[\w.:%-]+$`)
	redisPath = regexp.MustCompile(`^/[^\pC@]+$`)

	errRedisSyntax = errors.New("not a Redis URI; write redis://[user:password@]host[:port][/database], " +
		"with any of @ / ? # % in the password percent-encoded")
)

// ParseRedisURI reads a value of persistence.redis_uri. Its errors quote none of
// it, as a mistake can put a password in any part.
func ParseRedisURI(text string) (Redis, error) {
	u, hosts, err := splitRedisURI(text)
	if err != nil {
		return Redis{}, err
	}
	r := Redis{Network: "tcp", Prefix: "holdfast", Username: u.User.Username()}
	r.Password, _ = u.User.Password()
	var db string
	params := map[string]*string{"prefix": &r.Prefix, "db": &db}
	scheme, sentinel := strings.CutSuffix(u.Scheme, "+sentinel")
	switch {
	case u.Scheme == "unix":
		if hosts != "" || !redisPath.MatchString(u.Path) {
			return Redis{}, errors.New("no path of a socket; write it in full, like unix:///run/redis/redis.sock")
		}
		r.Network, r.Addrs = "unix", []string{u.Path}
	case scheme == "redis", scheme == "rediss", scheme == "valkey", scheme == "valkeys":
		db = strings.TrimPrefix(u.Path, "/")
		if r.Addrs, err = redisAddrs(hosts, sentinel); err != nil {
			return Redis{}, err
		}
		if r.TLS = scheme == "rediss" || scheme == "valkeys"; r.TLS {
			params["ca_file"], params["cert_file"], params["key_file"] = &r.CAFile, &r.CertFile, &r.KeyFile
		}
		if sentinel {
			params["master"], params["sentinel_username"], params["sentinel_password"] = &r.Master, &r.SentinelUsername, &r.SentinelPassword
		}
	default:
		return Redis{}, errors.New("unknown scheme; use redis://, rediss://, unix://, redis+sentinel:// or rediss+sentinel://")
	}

	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return Redis{}, errRedisSyntax
	}
	for name, values := range query {
		if params[name] == nil || len(values) > 1 {
			return Redis{}, fmt.Errorf("a parameter is unknown or repeated; this scheme takes %s", strings.Join(slices.Sorted(maps.Keys(params)), ", "))
		}
		*params[name] = values[0]
	}
	number, err := strconv.ParseUint(cmp.Or(db, "0"), 10, 31)
	r.DB = int(number)
	switch {
	case err != nil:
		return Redis{}, errors.New("the database is not a number; write it like redis://host/2, and percent-encode any / in the password")
	case r.Username != "" && r.Password == "":
		return Redis{}, errors.New("a user has no password; write user:password@, or :password@ for the default user")
	case !redisName.MatchString(r.Prefix):
		return Redis{}, errors.New("bad prefix; use 1 to 128 letters, digits and _ . : { } -")
	case sentinel && !redisName.MatchString(r.Master):
		return Redis{}, errors.New("no master is named; add ?master=NAME, as in the Sentinels' configuration")
	case (r.CertFile == "") != (r.KeyFile == ""):
		return Redis{}, errors.New("a client certificate needs both cert_file and key_file; give the other too")
	}
	return r, nil
}

// splitRedisURI parses all but the hosts, since package url takes no list of them.
func splitRedisURI(text string) (u *url.URL, hosts string, err error) {
	scheme, rest, ok := strings.Cut(text, "://")
	end := strings.IndexAny(rest+"/", "/?")
	start := strings.LastIndexByte(rest[:end], '@') + 1
	u, err = url.Parse(scheme + "://" + rest[:start] + "host" + rest[end:])
	if !ok || err != nil || strings.Contains(text, "#") {
		return nil, "", errRedisSyntax
	}
	return u, rest[start:end], nil
}

func redisAddrs(hosts string, sentinel bool) (addrs []string, err error) {
	usual := "6379"
	if sentinel {
		usual = "26379"
	}
	for addr := range strings.SplitSeq(hosts, ",") {
		host, port, err := net.SplitHostPort(addr)
		if err != nil {
			host, port, _ = net.SplitHostPort(addr + ":" + usual)
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || !redisHost.MatchString(host) {
			return nil, errRedisSyntax
		}
		addrs = append(addrs, net.JoinHostPort(host, port))
	}
	if len(addrs) > 1 && !sentinel {
		return nil, errors.New("several hosts; name one, or use redis+sentinel://")
	}
	return addrs, nil
}
