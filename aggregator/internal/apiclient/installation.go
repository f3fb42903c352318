package apiclient

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// EnsureTLSSecret returns the Secret, after creating it from generate's certificate and key if there was none.
func (c *Client) EnsureTLSSecret(
	ctx context.Context, namespace, name string, generate func() (certificate, key []byte, err error),
) (*corev1.Secret, error) {
	secrets := c.builtIn.CoreV1().Secrets(namespace)
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return secret, err
	}
	certificate, key, err := generate()
	if err != nil {
		return nil, err
	}
	return secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Type:       corev1.SecretTypeTLS,
		Data:       map[string][]byte{corev1.TLSCertKey: certificate, corev1.TLSPrivateKeyKey: key},
	}, metav1.CreateOptions{})
}

// ConfigMapEntry is empty where there is no such ConfigMap or entry.
func (c *Client) ConfigMapEntry(ctx context.Context, namespace, name, key string) (string, error) {
	stored, err := orNil(c.builtIn.CoreV1().ConfigMaps(namespace).Get(ctx, name, metav1.GetOptions{}))
	if stored == nil {
		return "", err
	}
	return stored.Data[key], nil
}

// EnsureConfigMap makes a ConfigMap hold one entry. It writes nothing where that is so.
func (c *Client) EnsureConfigMap(ctx context.Context, namespace, name, key, value string) error {
	configMaps := c.builtIn.CoreV1().ConfigMaps(namespace)
	data := map[string]string{key: value}
	stored, err := configMaps.Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		_, err = configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: data}, metav1.CreateOptions{})
	case err == nil && stored.Data[key] != value:
		stored.Data = data
		_, err = configMaps.Update(ctx, stored, metav1.UpdateOptions{})
	}
	return err
}

// Paused reports whether the ConfigMap that pauses all actions exists. Where that cannot be read, it counts as paused.
// It asks each time, so that the switch needs no cache to be current.
func (c *Client) Paused(ctx context.Context) (bool, error) {
	pause, err := orNil(c.builtIn.CoreV1().ConfigMaps(c.namespace).Get(ctx, api.PauseConfigMap, metav1.GetOptions{}))
	if err != nil {
		return true, fmt.Errorf("look for the ConfigMap %s: %w", api.PauseConfigMap, err)
	}
	return pause != nil, nil
}

// LeaderLock is the Lease that the aggregators compete for.
func (c *Client) LeaderLock(namespace, name, identity string) resourcelock.Interface {
	return &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: name},
		Client:     c.builtIn.CoordinationV1(),
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}
}
