package apiclient

import (
	"context"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReviewToken asks whose token it is, for one audience.
func (c *Client) ReviewToken(ctx context.Context, token, audience string) (authnv1.TokenReviewStatus, error) {
	review := &authnv1.TokenReview{Spec: authnv1.TokenReviewSpec{Token: token, Audiences: []string{audience}}}
	review, err := c.builtIn.AuthenticationV1().TokenReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return authnv1.TokenReviewStatus{}, err
	}
	return review.Status, nil
}

// Allowed asks whether a user may do something.
func (c *Client) Allowed(ctx context.Context, user authnv1.UserInfo, action authzv1.ResourceAttributes) (bool, error) {
	extra := map[string]authzv1.ExtraValue{}
	for key, values := range user.Extra {
		extra[key] = authzv1.ExtraValue(values)
	}
	review := &authzv1.SubjectAccessReview{Spec: authzv1.SubjectAccessReviewSpec{
		User: user.Username, UID: user.UID, Groups: user.Groups, Extra: extra, ResourceAttributes: &action,
	}}
	review, err := c.builtIn.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	if err != nil {
		return false, err
	}
	return review.Status.Allowed, nil
}

// SigningKeys returns the public keys of the service accounts' tokens, as a JSON Web Key Set. Every service account may read them.
func (c *Client) SigningKeys(ctx context.Context) ([]byte, error) {
	return c.builtIn.Discovery().RESTClient().Get().AbsPath("/openid/v1/jwks").SetHeader("Accept", "application/jwk-set+json").DoRaw(ctx)
}
