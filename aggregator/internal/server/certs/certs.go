// Package certs gives the aggregator a TLS certificate and the nodes' keys, with no other software and no manual step.
//
// The authority lives in a Secret, and its certificate in a ConfigMap for the clients. Neither is in the manifests, so
// applying those again cannot disturb them. The serving key never leaves memory.
package certs

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/utils/ptr"

	"epitaph.dev/epitaph/aggregator/internal/apiclient"
	"epitaph.dev/epitaph/internal/watchdog"
	"epitaph.dev/epitaph/internal/wire"
)

const (
	secretName        = "epitaph-ca"
	authorityLifetime = 20 * 365 * 24 * time.Hour
	servingLifetime   = 30 * 24 * time.Hour // renewed when half is left
	backdate          = 24 * time.Hour      // for nodes whose clocks are behind
	checkInterval     = time.Minute
)

// Issuer keeps the authority stored and published, and a serving certificate fresh.
type Issuer struct {
	Client    *apiclient.Client
	Namespace string
	Names     wire.Names

	root      atomic.Pointer[Root]
	authority atomic.Pointer[[]byte]
	roots     atomic.Pointer[x509.CertPool]
	serving   atomic.Pointer[tls.Certificate]
}

// TLSConfig serves the current certificate. Refresh must have succeeded once.
func (i *Issuer) TLSConfig() *tls.Config {
	return &tls.Config{
		MinVersion:     tls.VersionTLS13,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return i.serving.Load(), nil },
	}
}

// PeerConfig is for calling another aggregator.
func (i *Issuer) PeerConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: i.roots.Load(), ServerName: wire.ServerName(i.Namespace)}
}

// Authority returns the present one's certificate, in PEM.
func (i *Issuer) Authority() []byte { return ptr.Deref(i.authority.Load(), nil) }

// Root returns the secret that is derived from the present authority. Refresh must have succeeded once.
func (i *Issuer) Root() Root { return *i.root.Load() }

// Run refreshes until the context ends. Deleting the Secret therefore replaces the authority, and all derived keys with it.
func (i *Issuer) Run(ctx context.Context, replaced func(Root)) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(checkInterval):
		}
		before := i.Root()
		turn, done := watchdog.TurnWithTimeout(ctx, "certificates", checkInterval)
		if err := i.Refresh(turn); err != nil && ctx.Err() == nil {
			slog.Warn("keeping the present certificate", "error", err)
		}
		done()
		if !bytes.Equal(i.Root(), before) {
			replaced(i.Root())
		}
	}
}

// Refresh restores whatever is missing or old. It writes nothing where all is well.
func (i *Issuer) Refresh(ctx context.Context) error {
	secret, err := i.Client.EnsureTLSSecret(ctx, i.Namespace, secretName, newAuthority)
	if err != nil {
		return fmt.Errorf("the Secret %s/%s: %w", i.Namespace, secretName, err)
	}
	certificate := secret.Data[corev1.TLSCertKey]
	authority, err := tls.X509KeyPair(certificate, secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return fmt.Errorf("the Secret %s/%s is damaged; delete it to get a new one: %w", i.Namespace, secretName, err)
	}
	if err := i.Client.EnsureConfigMap(ctx, i.Namespace, wire.CAConfigMap, wire.CAKey, string(certificate)); err != nil {
		return fmt.Errorf("the ConfigMap %s/%s: %w", i.Namespace, wire.CAConfigMap, err)
	}
	if bytes.Equal(certificate, i.Authority()) && time.Until(i.serving.Load().Leaf.NotAfter) > servingLifetime/2 {
		return nil
	}
	suffix := "." + i.Namespace + ".svc"
	serving, err := issue(&x509.Certificate{
		DNSNames: []string{
			wire.ServerName(i.Namespace),
			i.Names.Of(wire.Service) + suffix,
			i.Names.Of(wire.NameCallers) + suffix, i.Names.Of(wire.RestoreNodes) + suffix, i.Names.Of(wire.AdaptRetries) + suffix,
		},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}, servingLifetime, &authority)
	if err != nil {
		return err
	}
	root, err := newRoot(secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)
	i.authority.Store(&certificate)
	i.roots.Store(roots)
	i.serving.Store(serving)
	i.root.Store(&root)
	return nil
}

func newAuthority() (certificate, key []byte, err error) {
	authority, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Epitaph"}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}, authorityLifetime, nil)
	if err != nil {
		return nil, nil, err
	}
	key, err = keyutil.MarshalPrivateKeyToPEM(authority.PrivateKey)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authority.Certificate[0]}), key, err
}

// issue makes a key and its certificate. Without a signer, the key signs.
func issue(template *x509.Certificate, lifetime time.Duration, signer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-backdate)
	template.NotAfter = time.Now().Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
