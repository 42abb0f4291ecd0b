package textfile

import "crypto/tls"

// maxPEM has room for a list of a million revoked certificates.
const maxPEM = 128 << 20

// ReadPEM is [ReadFile] of certificates, keys or revocation lists.
func ReadPEM(path string) ([]byte, error) {
	text, err := ReadFile(path, maxPEM)
	return []byte(text), err
}

// LoadKeyPair is [tls.LoadX509KeyPair] for files that [ReadPEM] reads.
func LoadKeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := ReadPEM(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := ReadPEM(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}
