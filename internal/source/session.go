package source

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
)

// runExpression names one run of one server process. MariaDB skips the first comment, MySQL the second.
const runExpression = "CONCAT_WS('/', /*!80000 @@server_uuid, */ /*M! @@server_id, @@hostname, @@port, */ " +
	"(UUID_SHORT() >> 24) & 0xffffffff)"

// pinVariables sets all that could change what a statement does or returns, so that the server's own defaults do not count.
const pinVariables = `SET NAMES utf8mb4, autocommit = 1, completion_type = 'NO_CHAIN', timestamp = DEFAULT, time_zone = '+00:00',
sql_mode = 'ALLOW_INVALID_DATES,ONLY_FULL_GROUP_BY', sql_auto_is_null = 0, sql_safe_updates = 0,
sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_quote_show_create = 1, max_sort_length = 16384,
/*!80013 default_collation_for_utf8mb4 = 'utf8mb4_0900_ai_ci', collation_connection = 'utf8mb4_0900_ai_ci', */
/*!80013 use_secondary_engine = 'OFF', */ /*!80030 show_gipk_in_create_table_and_information_schema = 1, */
/*M! old_mode = 'UTF8_IS_UTF8MB3', default_regex_flags = '', system_versioning_asof = DEFAULT, query_cache_type = 'OFF', */
div_precision_increment = 4, default_week_format = 0, lc_time_names = 'en_US', lc_messages = 'en_US'`

// tuningVariables change only how fast a session works, or how long it waits.
var tuningVariables = strings.Fields(`wait_timeout interactive_timeout net_read_timeout net_write_timeout innodb_lock_wait_timeout
	sort_buffer_size join_buffer_size read_buffer_size read_rnd_buffer_size tmp_table_size max_heap_table_size
	optimizer_switch optimizer_search_depth optimizer_prune_level eq_range_index_dive_limit range_optimizer_max_mem_size long_query_time`)

// OnlyTunes reports whether a session variable is sure to change no answer.
func OnlyTunes(variable string) bool {
	return slices.Contains(tuningVariables, strings.ToLower(variable))
}

var sessionVariable = regexp.MustCompile(`(?i)^(?:@@(?:session\.|local\.)?|session |local )?(\w+)$`)

// splitParameters returns the parameters of a DSN that the driver should send, and the variables that it should not set.
// What is no variable's name is sent, so that the server refuses it.
func splitParameters(parameters map[string]string) (sent map[string]string, ignored []string) {
	sent = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		variable := sessionVariable.FindStringSubmatch(name)
		if variable == nil || OnlyTunes(variable[1]) {
			sent[name] = parameters[name]
		} else {
			ignored = append(ignored, variable[1])
		}
	}
	return sent, ignored
}

// sessionSetup is the first SQL on each connection.
// Its time limit makes the server, too, give up on a load that Freshet has given up on.
func sessionSetup(timeout time.Duration, ignored []string) string {
	statements := []string{pinVariables, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ"}
	for _, variable := range ignored {
		statements = append(statements, "DO @@"+variable) // a misspelt option, such as one for TLS, must not pass in silence
	}
	timeLimit := fmt.Sprintf("/*!80000 max_execution_time = %d, */ /*M! max_statement_time = %f, */",
		timeout.Milliseconds(), timeout.Seconds())
	statements = append(statements, "SET "+timeLimit+" @freshet_run = "+runExpression)
	return strings.Join(statements, ";")
}
