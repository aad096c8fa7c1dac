package starter

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"freshet/internal/column"
	"freshet/internal/source"
)

// tableOf takes a table's name and then its columns, of which the first is the primary key. They are text unless marked.
func tableOf(description string) *source.Table {
	words := strings.Fields(description)
	table := &source.Table{Name: source.TableName{Table: words[0]}}
	for _, word := range words[1:] {
		name, mark, _ := strings.Cut(word, ":")
		kind := map[string]column.Kind{"": column.Text, "int": column.Integer, "date": column.DateTime}[mark]
		table.Columns = append(table.Columns, &column.Column{Name: name, Kind: kind})
	}
	table.PrimaryKey = []string{table.Columns[0].Name}
	return table
}

func TestColumnsThatLookSecret(t *testing.T) {
	secret := tableOf(`users password user_pass PasswordHash passwd userpassword hashed_pwd user_activation_key remember_token accessToken
		APIKey apikey api_key2 client_secret secretkey two_factor_recovery_codes otp_seed salt pin:int reset_digest rp_token session_id
		sess_data auth_key private_key_pem verification_code card_number cvv security_answer token_hash key code
		google_auth_seed tfa_recovery salted_hash unsubscribe_key`)
	for _, c := range secret.Columns {
		assert.True(t, isSecretColumn(secret, c), c.Name)
	}
	plain := tableOf(`products id key code hash passenger compass secretary shipping_code country_code meta_key monkey keywords author
		total_tokens:int session_id:int spinner basalt client_code`)
	about := tableOf("users password_changed_at:date token_type token_id:int")
	for _, table := range []*source.Table{plain, about} {
		for _, c := range table.Columns {
			assert.False(t, isSecretColumn(table, c), c.Name)
		}
	}
}

func TestTablesThatLookSecret(t *testing.T) {
	for _, description := range []string{
		"sessions id:int user_id:int payload", "django_session session_key", "oc_session session_id data", "SPRING_SESSION PRIMARY_ID",
		"oc_api api_id:int username key", "api_keys id:int value", "personal_access_tokens id:int", "password_resets email",
		"oauth2_clients id:int", "UserCredentials id:int", "authtoken_token key", "recovery_codes id:int", "links token user_id:int",
		"magic_links id:int code",
	} {
		assert.True(t, isSecretTable(tableOf(description)), description)
	}
	for _, description := range []string{
		"training_sessions id:int title starts_at:date", "wp_users ID:int user_pass", "settings key value", "secretaries id:int",
		"api_requests id:int payload", "token_transfers id:int", "passengers id:int", "country_codes code",
	} {
		assert.False(t, isSecretTable(tableOf(description)), description)
	}
}
