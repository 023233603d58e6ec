/* Reads the variables that meslab puts in a TaskInfo's `data`. */

/* Returns them as NAME=VALUE, in a list that ends with NULL. Exits on failure. */
char **variables_in_data(void);
