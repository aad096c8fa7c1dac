package frame

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// version1 must open whole in every later release.
const version1 = `{"v":1,"timeline":"0123456789abcdef","from":4,"to":6,"gtids":"0-1-6","fresh_at":1799060295342,` +
	`"committed_at":1799060295965802,` +
	`"views":["a@1","b@2"],"resets":["b@2"],"changes":[` +
	`{"at":5,"view":"a@1","key":"7","before":["p011.",{"id":9007199254740993,"t":"a b\",<"}],"after":["p012.",{"j":{"x":1.50,"x":2}}]},` +
	`{"at":6,"view":"b@2","key":"k","text":"é\"","force":true}]}`

func encode(f *Frame) []byte {
	var list []byte
	for i := range f.Changes {
		list = f.Changes[i].Append(list)
	}
	return f.Encode(list)
}

func TestVersion1(t *testing.T) {
	f, err := Decode([]byte(version1))
	require.NoError(t, err)
	assert.Equal(t, &Frame{
		Version: 1, Timeline: "0123456789abcdef", From: 4, To: 6, GTIDs: "0-1-6", FreshAt: 1799060295342, CommittedAt: 1799060295965802,
		Views: []string{"a@1", "b@2"}, Resets: []string{"b@2"},
		Changes: []Change{
			{
				At: 5, View: "a@1", Key: "7", Before: Image(`p011. {"id":9007199254740993,"t":"a b\",<"}`),
				After: Image(`p012. {"j":{"x":1.50,"x":2}}`),
			},
			{At: 6, View: "b@2", Key: "k", Text: new(`é"`), Force: true},
		},
	}, f)
	keys, err := DecodeKeys([]byte(version1))
	require.NoError(t, err)
	assert.Equal(t, []Change{{At: 5, View: "a@1", Key: "7"}, {At: 6, View: "b@2", Key: "k"}}, keys.Changes)
	assert.Equal(t, f.Encode(nil), keys.Encode(nil))
	assert.Equal(t, version1, string(encode(f))) //nolint:testifylint // the very bytes matter
}

func TestOnlyFramesThatContinueAreJoined(t *testing.T) {
	first := func() *Frame { return &Frame{Timeline: "t", From: 1, To: 2, Views: []string{"a"}, FreshAt: 9} }
	for _, next := range []Frame{
		{Timeline: "u", From: 2, To: 3, Views: []string{"a"}}, {Timeline: "t", From: 3, To: 4, Views: []string{"a"}},
		{Timeline: "t", From: 1, To: 3, Views: []string{"a"}}, {Timeline: "t", From: 2, To: 3},
	} {
		assert.False(t, first().Extend(&next))
	}
	run := first()
	require.True(t, run.Extend(&Frame{Timeline: "t", From: 2, To: 3, Views: []string{"a"}, Resets: []string{"a"}, GTIDs: "g"}))
	assert.Equal(t, &Frame{Timeline: "t", From: 1, To: 3, Views: []string{"a"}, Resets: []string{"a"}, GTIDs: "g", FreshAt: 9}, run)
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(version1))
	f.Add([]byte(`{"v":1,"timeline":"t","to":1,"changes":[{"at":1,"view":"a\"","key":"\\"}]}`))
	f.Add([]byte(`{"v":1,"timeline":"t","to":1,"changes":[{"at":1,"after":["a b",{},{}]}]}`))
	f.Add([]byte(`{"v":1,"timeline":"t","to":1,"changes":[{"at":1,"after":["~E",{}]}]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		decoded, err := Decode(data)
		if err != nil {
			return
		}
		again, err := Decode(encode(decoded))
		require.NoError(t, err)
		require.Equal(t, string(encode(decoded)), string(encode(again)))
		for _, change := range decoded.Changes {
			require.True(t, decoded.From < change.At && change.At <= decoded.To)
			require.Less(t, string(change.After), "~", "it would pass for an entry's header")
		}
	})
}
