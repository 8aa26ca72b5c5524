package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"
)

// A Certificate is self-signed, for 127.0.0.1.
type Certificate struct {
	File, KeyFile string
	Roots         *x509.CertPool // trusts this certificate alone
}

// NewCertificate writes a certificate and its key for the length of a test.
func NewCertificate(tb testing.TB) Certificate {
	tb.Helper()
	// A process reads the system's roots once. Left to a handshake, that is nine tenths of its work.
	_, _ = x509.SystemCertPool()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(tb, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(tb, err)
	template := &x509.Certificate{
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(tb, err)

	dir := tb.TempDir()
	c := Certificate{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), x509.NewCertPool()}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	c.Roots.AppendCertsFromPEM(text)
	Must(tb, os.WriteFile(c.File, text, 0o600))
	Must(tb, os.WriteFile(c.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	return c
}

// ServerArgs are the [Config] arguments that make a server also speak TLS, on port.
func (c Certificate) ServerArgs(port *Port) []string {
	return []string{
		"--tls-port", strconv.Itoa(port.Number), "--tls-auth-clients", "no",
		"--tls-cert-file", c.File, "--tls-key-file", c.KeyFile,
	}
}
