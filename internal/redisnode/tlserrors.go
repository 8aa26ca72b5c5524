package redisnode

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"time"
)

// The command puts its flags in the place of these words.
const (
	rootsOption       = "RootCAs in WithTLS or TLSConfig"
	certificateOption = "Certificates in WithTLS or TLSConfig"
)

// tlsRemedy says what to do about a failure of TLS that no retry can mend. It is empty for any other error.
func tlsRemedy(err error) string {
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		if _, wrongName := errors.AsType[x509.HostnameError](failure); wrongName {
			return "reach the server by a name that its certificate has, or give it a certificate for this one"
		}
		if invalid, ok := errors.AsType[x509.CertificateInvalidError](failure); ok && invalid.Reason == x509.Expired {
			return "renew the server's certificate, or set this machine's clock"
		} else if ok {
			return "give the server a certificate that is fit for a TLS server"
		}
		return "give the authority of the server's certificate with " + rootsOption
	}
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		return "the port does not speak TLS, so give the server's TLS port, or redis:// for none"
	}
	switch alert := alertIn(err); {
	case containsAny(alert, "certificate", "access denied"):
		return "give a valid client certificate that the server trusts, with " + certificateOption
	case containsAny(alert, "handshake failure"): // all that OpenSSL says of a missing certificate in TLS 1.2
		return "the server wants other ciphers, or a client certificate, which you give with " + certificateOption
	case containsAny(alert, "protocol version", "insufficient security"):
		return "allow a version of TLS, 1.2 or later, that both ends have"
	case containsAny(alert, "unrecognized name"):
		return "reach the server by a name that it serves"
	}
	return ""
}

// A mix-up of TLS and plain ports looks like an outage: to a handshake a plain server says nothing, and a TLS
// server hangs up on anything else. So these are hints, and the failure is not permanent.
const (
	maybePlain = "if the server is up, its port may not speak TLS, or it may be too far away for WithNodeTimeout"
	maybeTLS   = "if the server is up, its port may want TLS, as with rediss://"
)

// suspectMixUp adds such a hint to the classified error of a connection that has had no reply yet.
func suspectMixUp(err error, config *tls.Config) error {
	op, _ := errors.AsType[*net.OpError](err)
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case err == nil, IsPermanent(err), op != nil && op.Op == "dial":
		return err
	case config == nil && hungUp:
		return fmt.Errorf("closed the connection before any reply (%w); %s", err, maybeTLS)
	case config != nil && hungUp:
		return fmt.Errorf("closed the connection before any reply (%w); if the server is up, its port may not speak TLS", err)
	case config != nil && containsAny(err.Error(), "timed out", "i/o timeout"):
		return fmt.Errorf("%w; %s", err, maybePlain)
	}
	return err
}

// handshakePatience is how much of a limit a caller waits for a TLS handshake. Several round trips must follow that,
// so the rest would hardly do for them, and the round hears the hint before it gives up by itself.
func handshakePatience(limit time.Duration, config *tls.Config) time.Duration {
	if config == nil {
		return limit
	}
	return limit - limit/4
}
