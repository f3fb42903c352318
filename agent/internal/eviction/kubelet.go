package eviction

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
)

// Kubelet asks a kubelet for the configuration that it really runs with.
type Kubelet struct {
	Address string       // host and port
	Cluster *rest.Config // for its token
	// Trusted returns the certificates that are the kubelet's, or may have signed it. Nil turns the check off.
	Trusted func() []*x509.Certificate
	// Hugepages returns the bytes that the node has set aside for them.
	Hugepages func() int64
}

// Config fetches /configz. The context must have a deadline.
func (k Kubelet) Config(ctx context.Context) (KubeletConfig, error) {
	var body struct {
		Config *KubeletConfig `json:"kubeletconfig"`
	}
	err := k.get(ctx, "/configz", func(answer io.Reader) error { return json.NewDecoder(io.LimitReader(answer, 1<<20)).Decode(&body) })
	switch {
	case errors.Is(err, errForbidden):
		return KubeletConfig{}, errors.New(
			"the kubelet refuses /configz; it needs the feature gate KubeletFineGrainedAuthz, which is on from Kubernetes 1.33")
	case err != nil:
		return KubeletConfig{}, err
	case body.Config == nil:
		return KubeletConfig{}, errors.New("the kubelet's /configz has no kubeletconfig")
	}
	body.Config.Hugepages, err = k.subtractedHugepages(ctx)
	return *body.Config, err
}

// subtractedHugepages reads the kubelet's metrics, since /configz has only the feature gates that somebody has set. This one
// is on from Kubernetes 1.37.
func (k Kubelet) subtractedHugepages(ctx context.Context) (bytes int64, err error) {
	const gate, maxMetricsBytes = `kubernetes_feature_enabled{name="HugepageAwareEviction"`, 64 << 20
	reserved := k.Hugepages()
	if reserved == 0 {
		return 0, nil
	}
	err = k.get(ctx, "/metrics", func(answer io.Reader) error {
		lines := bufio.NewScanner(io.LimitReader(answer, maxMetricsBytes))
		for lines.Scan() {
			if line := lines.Text(); strings.HasPrefix(line, gate) && strings.HasSuffix(line, " 1") {
				bytes = reserved
			}
		}
		return lines.Err()
	})
	return bytes, err
}

var errForbidden = errors.New("it is forbidden")

func (k Kubelet) get(ctx context.Context, path string, read func(io.Reader) error) error {
	// A kubelet's self-signed certificate names no address, so verify checks the signature alone.
	tlsConfig := &tls.Config{InsecureSkipVerify: true, VerifyConnection: k.verify} //nolint:gosec // see above
	transport, err := rest.HTTPWrappersForConfig(k.Cluster, &http.Transport{TLSClientConfig: tlsConfig, DisableKeepAlives: true})
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+k.Address+path, nil)
	if err != nil {
		return err
	}
	client := &http.Client{Transport: transport}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = read(response.Body)
	case http.StatusForbidden:
		err = errForbidden
	default:
		err = errors.New(response.Status)
	}
	if err != nil {
		return fmt.Errorf("the kubelet's %s: %w", path, err)
	}
	return nil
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
