package receivers

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"epitaph.dev/epitaph/notifier/internal/notice"
)

// messageID is the same for a message that is sent again.
func messageID(m notice.Message) string {
	sum := sha256.Sum256(fmt.Append(nil, m.Topic, m.ID, m.Count))
	return fmt.Sprintf("%x", sum[:16])
}

// cloudEvent is in the structured mode of CloudEvents 1.0.
func cloudEvent(m notice.Message) ([]byte, error) {
	type data struct {
		Title string `json:"title"`
		notice.Message
	}
	return json.Marshal(struct {
		SpecVersion     string    `json:"specversion"`
		ID              string    `json:"id"`
		Source          string    `json:"source"`
		Type            string    `json:"type"`
		Subject         string    `json:"subject"`
		Time            time.Time `json:"time"`
		DataContentType string    `json:"datacontenttype"`
		Data            data      `json:"data"`
	}{
		SpecVersion:     "1.0",
		ID:              messageID(m),
		Source:          "/epitaph/" + url.PathEscape(m.Cluster),
		Type:            "dev.epitaph." + strings.ToLower(string(m.Kind)) + ".v1",
		Subject:         path.Join(m.Namespace, url.PathEscape(m.OwnerKind), url.PathEscape(m.OwnerName)),
		Time:            m.Time,
		DataContentType: "application/json",
		Data:            data{m.Title(), m},
	})
}
