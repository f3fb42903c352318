package evidence

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"

	api "epitaph.dev/epitaph/api/v1alpha1"
)

// Peer is a pod that has died, as its verdict has it.
type Peer struct {
	UID         types.UID
	Name, Index string
	Code        api.ReasonCode
	Fault       api.Fault
	Retryable   api.Retryable
	Reason      string
	Fingerprint string
}

// End is what may tie a death to others. Its times are by the aggregator's clock.
type End struct {
	// Started is when the container did. Began is when its end did, at the latest. Over is zero until it has ended.
	Started, Began, Over time.Time
	// ByItself says that the program chose to end. It may have closed its connections well before that.
	ByItself bool
	// WithNode says that nothing has closed its connections.
	WithNode bool
	// Losses may explain it, and are in their order. OwnError says that it had some, and its log shows that they do not.
	Losses   []Loss
	OwnError bool
}

// Loss is that of a connection.
type Loss struct {
	Address netip.Addr
	// At is when it broke or, for a Silent one, when the peer last sent data. Age is how long before the end that was.
	At               time.Time
	Age              time.Duration
	Outgoing, Silent bool
}

// Tie is a loss that an earlier death explains.
type Tie struct {
	Loss Loss
	// Lost is the pod at the other end, and First the one that it followed, or else itself.
	Lost, First Peer
	// OtherGroup says that Lost has another owner. First is then the same.
	OtherGroup bool
	// Began is when this pod's end did.
	Began time.Time
}
