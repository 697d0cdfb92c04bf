package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// tlsConfig returns nil if no setting asks for TLS.
func (s *Settings) tlsConfig() (config *tls.Config, err error) {
	if s.caCert == "" && s.clientCert == "" && s.clientKey == "" && !s.skipVerify {
		return nil, nil
	}
	config = &tls.Config{InsecureSkipVerify: s.skipVerify}
	if s.caCert != "" {
		if config.RootCAs, err = loadAuthorities(s.caCert); err != nil {
			return nil, fmt.Errorf("CA certificates: %w", err)
		}
	}
	if s.clientCert == "" && s.clientKey != "" {
		return nil, errors.New("a client key needs --client-cert or AURORA_CLIENT_CERT")
	}
	if s.clientCert != "" {
		pair, err := tls.LoadX509KeyPair(s.clientCert, cmp.Or(s.clientKey, s.clientCert)) // one file can hold both
		if err != nil {
			return nil, fmt.Errorf("client certificate %s: %w", s.clientCert, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// loadAuthorities reads the certificates in a PEM file, or in the files of a folder.
func loadAuthorities(path string) (*x509.CertPool, error) {
	files := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		files = nil
		for _, entry := range entries {
			file := filepath.Join(path, entry.Name())
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() {
				files = append(files, file)
			}
		}
	}
	pool, found := x509.NewCertPool(), false
	for _, file := range files {
		pem, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		found = pool.AppendCertsFromPEM(pem) || found
	}
	if !found {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
