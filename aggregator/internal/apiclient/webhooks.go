package apiclient

import (
	"bytes"
	"context"
	"encoding/json"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// WebhookAddress is what the manifests cannot say of how to reach a webhook.
type WebhookAddress struct {
	Path      string
	Authority []byte
}

// These two set the address of a configuration's only webhook. They write nothing where it is set.

// EnsureValidatingWebhook is for a ValidatingWebhookConfiguration.
func (c *Client) EnsureValidatingWebhook(ctx context.Context, name string, address WebhookAddress) error {
	configurations := c.builtIn.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	stored, err := configurations.Get(ctx, name, metav1.GetOptions{})
	if err != nil || len(stored.Webhooks) == 0 || address.isIn(stored.Webhooks[0].ClientConfig) {
		return err
	}
	_, err = configurations.Patch(ctx, name, types.JSONPatchType, address.patch(), metav1.PatchOptions{})
	return err
}

// EnsureMutatingWebhook is for a MutatingWebhookConfiguration.
func (c *Client) EnsureMutatingWebhook(ctx context.Context, name string, address WebhookAddress) error {
	configurations := c.builtIn.AdmissionregistrationV1().MutatingWebhookConfigurations()
	stored, err := configurations.Get(ctx, name, metav1.GetOptions{})
	if err != nil || len(stored.Webhooks) == 0 || address.isIn(stored.Webhooks[0].ClientConfig) {
		return err
	}
	_, err = configurations.Patch(ctx, name, types.JSONPatchType, address.patch(), metav1.PatchOptions{})
	return err
}

func (a WebhookAddress) isIn(config admissionv1.WebhookClientConfig) bool {
	return config.Service != nil && ptr.Deref(config.Service.Path, "") == a.Path && bytes.Equal(config.CABundle, a.Authority)
}

func (a WebhookAddress) patch() []byte {
	path, _ := json.Marshal(a.Path) // neither can fail
	authority, _ := json.Marshal(a.Authority)
	return []byte(`[{"op": "add", "path": "/webhooks/0/clientConfig/service/path", "value": ` + string(path) + `},
		{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": ` + string(authority) + `}]`)
}
