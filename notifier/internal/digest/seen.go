package digest

import (
	"bytes"
	"crypto/sha256"
	"time"
)

const (
	hashBytes = 8
	// A generation is as large as the default count of records, all of which a replay may repeat.
	generationSize = 10_000
	// It lasts much longer than the 5 minutes by which a replay goes back before its cursor.
	generationAge = 30 * time.Minute
)

// seen has the hashes of the latest notices' IDs, in two generations.
type seen struct {
	Young []byte    `json:"young,omitempty"`
	Old   []byte    `json:"old,omitempty"`
	Born  time.Time `json:"born"`
}

// add reports whether the ID is new.
func (s *seen) add(id string) bool {
	sum := sha256.Sum256([]byte(id))
	hash := sum[:hashBytes]
	if bytes.Contains(s.Young, hash) || bytes.Contains(s.Old, hash) {
		return false
	}
	if len(s.Young) >= generationSize*hashBytes {
		s.Young, s.Old = nil, s.Young
	}
	s.Young = append(s.Young, hash...)
	return true
}

// age is called only when the cursor moves, so that an outage forgets nothing.
func (s *seen) age(now time.Time) {
	if now.Sub(s.Born) >= generationAge {
		s.Young, s.Old, s.Born = nil, s.Young, now
	}
}
