package admin

import (
	"net/http"

	"encoding/json/jsontext"
	"encoding/json/v2"

	"freshet/internal/view"
)

// RowsAsTheyAre lets JSON pass on whatever a user's rows and keys hold.
var RowsAsTheyAre = json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(true))

func asJSON(answer func(*http.Request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		result, err := answer(r)
		if err != nil {
			refuse(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.MarshalWrite(w, result, RowsAsTheyAre) // the client has gone
	}
}

func refuse(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if view.IsBadValue(err) {
		status = http.StatusBadRequest
	}
	http.Error(w, err.Error(), status)
}
