package redisnode

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// An Address is a node that has been parsed, and not yet connected to.
type Address struct {
	Name      string // for errors and logs; it has no password
	newClient func() redis.UniversalClient
}

// Open returns the node at a, with a go-redis client of its own. It does no I/O.
func Open(a Address, config Config) Node {
	rdb := a.newClient()
	if cluster, ok := rdb.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(shard *redis.Client) { shard.AddHook(containing{}) })
	} else {
		rdb.AddHook(containing{})
	}
	return newNode(rdb, config, true)
}

var (
	errURLForm = errors.New("write host:port or a URL such as redis://user:password@host:port/0, " +
		"one for each node, with any of %/?#@ or a space in the password percent-encoded")
	errScheme = errors.New("the scheme must be redis, rediss or unix, or redis or rediss with +cluster or +sentinel")
)

// ParseAddress reads an address as a user gives it. Its errors hold no part of a password.
func ParseAddress(raw string, timeout time.Duration) (Address, error) {
	u, topology, err := parseURL(strings.TrimSpace(raw))
	if err != nil {
		return Address{}, err
	}
	// The queues pace their own retries, so go-redis dials once, and waits no longer than they do.
	limit := func(dial, read *time.Duration, dials *int) {
		*dial, *read, *dials = cmp.Or(*dial, timeout), cmp.Or(*read, timeout), cmp.Or(*dials, 1)
	}
	switch topology {
	case "":
		o, err := redis.ParseURL(u.String())
		if err != nil {
			return Address{}, explain(err, u)
		}
		limit(&o.DialTimeout, &o.ReadTimeout, &o.DialerRetries)
		return Address{o.Addr, func() redis.UniversalClient { return redis.NewClient(o) }}, nil
	case "cluster":
		o, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return Address{}, explain(err, u)
		}
		if db := strings.Trim(u.Path, "/"); db != "" && db != "0" {
			return Address{}, errors.New("a cluster has only database 0; leave the path out")
		}
		if o.ReadTimeout < 0 {
			return Address{}, errors.New("nothing would end a request to a shard that hangs; give a read_timeout above 0, or leave it out")
		}
		limit(&o.DialTimeout, &o.ReadTimeout, &o.DialerRetries)
		return Address{"cluster " + o.Addrs[0], func() redis.UniversalClient { return redis.NewClusterClient(o) }}, nil
	case "sentinel":
		if u.Port() == "" {
			u.Host += ":26379"
		}
		o, err := redis.ParseFailoverURL(u.String())
		switch {
		case err != nil:
			return Address{}, explain(err, u)
		case o.MasterName == "":
			return Address{}, errors.New("name the group, with ?master_name=mymaster")
		case o.RouteByLatency || o.RouteRandomly || o.ReplicaOnly:
			return Address{}, errors.New("only the master votes; leave out the parameters that route to replicas")
		}
		limit(&o.DialTimeout, &o.ReadTimeout, &o.DialerRetries)
		name := fmt.Sprintf("%s via %s", o.MasterName, o.SentinelAddrs[0])
		return Address{name, func() redis.UniversalClient { return redis.NewFailoverClient(o) }}, nil
	}
	return Address{}, errScheme
}

// parseURL returns the URL with a scheme that go-redis knows, and what followed a "+" in it.
func parseURL(raw string) (u *url.URL, topology string, err error) {
	switch {
	case strings.HasPrefix(raw, "/"):
		raw = "unix://" + raw
	case !strings.Contains(raw, "://"):
		raw = "redis://" + raw
	}
	u, err = url.Parse(raw)
	// An "@" past the host means that a password has cut the URL in the wrong place, where a part of
	// it would be dialled or printed. The errors of url.Parse quote the whole URL.
	if err != nil || strings.Contains(raw, "#") || u.Scheme != "unix" && u.User == nil && strings.Contains(raw, "@") && !u.Query().Has("password") {
		return nil, "", errURLForm
	}
	// go-redis would skip a parameter that it cannot read, and so lock in another database, say.
	if _, err := url.ParseQuery(u.RawQuery); err != nil {
		return nil, "", errors.New(`join its parameters with "&", and inside one write %3B for ";" and %25 for "%"`)
	}
	u.Scheme, topology, _ = strings.Cut(u.Scheme, "+")
	switch {
	case u.Scheme == "unix" && topology == "":
		if u.User != nil && strings.Contains(u.Path, "@") {
			return nil, "", errURLForm
		}
		if u.Host != "" {
			return nil, "", errors.New("give the socket's absolute path, as in unix:///run/redis.sock")
		}
		return u, "", nil
	case u.Scheme != "redis" && u.Scheme != "rediss":
		return nil, "", errScheme
	// go-redis would quietly use localhost, and some resolvers read a lone port as an IP address.
	case strings.Trim(u.Hostname(), "0123456789") == "":
		return nil, "", fmt.Errorf("it has no host; %w", errURLForm)
	case strings.ContainsAny(u.Host, ",;"):
		return nil, "", errors.New("it lists several hosts; give each node by itself, and more hosts of one cluster or group as ?addr=host:port")
	case strings.Contains(u.Hostname(), ":") && !strings.HasPrefix(u.Host, "["):
		return nil, "", errors.New("put an IPv6 address in brackets, as in [::1]:6379")
	}
	if _, port, err := net.SplitHostPort(u.Host); err == nil {
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
			return nil, "", errors.New("the port must be from 1 to 65535")
		}
	}
	return u, topology, nil
}

// explain passes on go-redis's complaint about a URL, unless it could quote a part of a password.
func explain(err error, u *url.URL) error {
	if strings.Contains(u.Path+u.RawQuery, "@") || strings.Contains(strings.ToLower(u.RawQuery), "pass") {
		return fmt.Errorf("its path or one of its parameters is wrong; %w", errURLForm)
	}
	return errors.New(strings.TrimPrefix(err.Error(), "redis: "))
}

var (
	schemePart = regexp.MustCompile(`^[a-zA-Z+]*://`)
	plainHost  = regexp.MustCompile(`^(/[\w./-]*|(\[[\da-fA-F:]*\]|[\w.-]*)(:\d{1,5})?(/\d*)?)$`)
)

// Redact returns as much of an address as cannot hold a password, however badly it is formed.
func Redact(raw string) string {
	raw = strings.TrimSpace(raw)
	scheme := schemePart.FindString(raw)
	rest, query, hasQuery := strings.Cut(raw[len(scheme):], "?")
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		scheme, rest = scheme+"...@", rest[at+1:]
	}
	switch {
	case !plainHost.MatchString(rest) || strings.Contains(query, "@"):
		return strings.TrimSuffix(scheme, "...@") + "..."
	case hasQuery:
		return scheme + rest + "?..."
	}
	return scheme + rest
}
