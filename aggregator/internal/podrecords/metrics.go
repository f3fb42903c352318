package podrecords

// The ways in which a death comes to have no record. They are the values of the label of Store.Lost and Trimmer.Lost.
const (
	// lostRefused is a record that the API server would not store, in a namespace that is not being deleted.
	lostRefused = "refused"
	// lostRepeat is one that was trimmed, and whose deaths another record counts.
	lostRepeat = "repeat"
	// lostTrimmed is one that was trimmed before its time, with its counts.
	lostTrimmed = "trimmed"
)

// LossCauses lists them.
var LossCauses = []string{lostRefused, lostRepeat, lostTrimmed}
