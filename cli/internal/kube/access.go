package kube

import (
	"context"
	"fmt"

	authnv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"epitaph.dev/epitaph/internal/wire"
)

// serviceAccount is the one whose token the plugin requests, since a kubeconfig has no token for the aggregator's audience.
// Epitaph's namespace has one that sees everything, and a team's namespace may have one that sees only that.
const serviceAccount = "epitaph-cli"

// Access is a token for the aggregator.
type Access struct {
	token string
	// team is the only namespace that it may see, or empty.
	team string
}

// Access takes an operator's token or, failing that, the named team's.
func (c *Cluster) Access(ctx context.Context, team string) (Access, error) {
	token, err := c.token(ctx, c.EpitaphNamespace, c.Names.Of(serviceAccount))
	if !apierrors.IsForbidden(err) || team == "" {
		return Access{token: token}, c.WithInstallHint(err)
	}
	token, teamErr := c.token(ctx, team, serviceAccount)
	if teamErr != nil {
		return Access{}, fmt.Errorf("%w\nor, for the namespace %s alone, for team access: see docs/cli.md", c.WithInstallHint(err), team)
	}
	return Access{token, team}, nil
}

func (c *Cluster) token(ctx context.Context, namespace, account string) (string, error) {
	request := &authnv1.TokenRequest{
		Spec: authnv1.TokenRequestSpec{Audiences: []string{wire.Audience}, ExpirationSeconds: new(int64(3600))},
	}
	issued, err := c.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return issued.Status.Token, nil
}
