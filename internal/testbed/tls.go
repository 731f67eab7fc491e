package testbed

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// TLSRedis is a Redis with a second port, which speaks TLS.
type TLSRedis struct {
	*Redis
	TLSAddr string // host:port
	CAFile  string // for a client's SSL_CERT_FILE
}

// StartTLSRedis is StartRedis with a self-signed certificate for 127.0.0.1.
func StartTLSRedis(t T, extraArgs ...string) *TLSRedis {
	t.Helper()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)

	dir, port := tempDir(t), FreePort(t)
	certificateFile, keyFile := filepath.Join(dir, "redis.crt"), filepath.Join(dir, "redis.key")
	must(t, os.WriteFile(certificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	server := StartRedis(t, append([]string{
		"--tls-port", strconv.Itoa(port), "--tls-auth-clients", "no", "--tls-cert-file", certificateFile, "--tls-key-file", keyFile,
	}, extraArgs...)...)
	return &TLSRedis{Redis: server, TLSAddr: loopback(port), CAFile: certificateFile}
}
