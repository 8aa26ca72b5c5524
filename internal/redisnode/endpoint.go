package redisnode

import (
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// An endpoint is a server, and the client whose settings and hooks apply to it.
type endpoint struct {
	redis *redis.Client
	addr  string
}

// options returns the settings for a client of the library's own. It is the user's client in all that
// decides whom a connection reaches and as whom, but shares no pool or limiter with it.
func (e endpoint) options(timeout time.Duration) *redis.Options {
	o := e.redis.Options()
	return &redis.Options{
		Network: o.Network, Addr: e.addr, Dialer: dialerOf(e.redis), TLSConfig: o.TLSConfig, OnConnect: o.OnConnect,
		DB: o.DB, ClientName: o.ClientName, Username: o.Username, Password: o.Password, AuthEmptyPassword: o.AuthEmptyPassword,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider, OTelRecorder: o.OTelRecorder,
		ConnMaxIdleTime: o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime, ConnMaxLifetimeJitter: o.ConnMaxLifetimeJitter,

		Protocol: 2, DisableIdentity: true, // for the shortest handshake
		// With these on, making a client looks the host up in DNS, outside any timeout of ours.
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},

		PoolSize: 1, PipelinePoolSize: -1, MaxRetries: -1, DialerRetries: 1,
		ReadTimeout: timeout, ContextTimeoutEnabled: true,
	}
}
