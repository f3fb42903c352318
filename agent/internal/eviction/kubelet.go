package eviction

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"

	"k8s.io/client-go/rest"
)

// Kubelet asks a kubelet for the configuration that it really runs with.
type Kubelet struct {
	Address string       // host and port
	Cluster *rest.Config // for its token
	// Trusted returns the certificates that are the kubelet's, or may have signed it. Nil turns the check off.
	Trusted func() []*x509.Certificate
}

// Config fetches /configz. The context must have a deadline.
func (k Kubelet) Config(ctx context.Context) (KubeletConfig, error) {
	// A kubelet's self-signed certificate names no address, so verify checks the signature alone.
	tlsConfig := &tls.Config{InsecureSkipVerify: true, VerifyConnection: k.verify} //nolint:gosec // see above
	transport, err := rest.HTTPWrappersForConfig(k.Cluster, &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true})
	if err != nil {
		return KubeletConfig{}, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+k.Address+"/configz", nil)
	if err != nil {
		return KubeletConfig{}, err
	}
	client := &http.Client{Transport: transport}
	response, err := client.Do(request)
	if err != nil {
		return KubeletConfig{}, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusForbidden {
		return KubeletConfig{}, errors.New(
			"the kubelet refuses /configz; it needs the feature gate KubeletFineGrainedAuthz, which is on from Kubernetes 1.33")
	}
	if response.StatusCode != http.StatusOK {
		return KubeletConfig{}, fmt.Errorf("the kubelet answers /configz with %s", response.Status)
	}
	var body struct {
		Config *KubeletConfig `json:"kubeletconfig"`
	}
	if err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&body); err != nil {
		return KubeletConfig{}, fmt.Errorf("the kubelet's /configz: %w", err)
	}
	if body.Config == nil {
		return KubeletConfig{}, errors.New("the kubelet's /configz has no kubeletconfig")
	}
	return *body.Config, nil
}

func (k Kubelet) verify(connection tls.ConnectionState) error {
	if k.Trusted == nil {
		return nil
	}
	trusted := k.Trusted()
	// A kubelet never renews the certificate that it signed itself. That very one is still its own once it has expired.
	if slices.ContainsFunc(trusted, connection.PeerCertificates[0].Equal) {
		return nil
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	for _, certificate := range trusted {
		options.Roots.AddCert(certificate)
	}
	for _, certificate := range connection.PeerCertificates[1:] {
		options.Intermediates.AddCert(certificate)
	}
	if _, err := connection.PeerCertificates[0].Verify(options); err != nil {
		return fmt.Errorf("the kubelet's certificate is not trusted; see --kubelet-ca: %w", err)
	}
	return nil
}
