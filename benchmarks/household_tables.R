# Runs the material's timing driver for NestedCategBayesImpute, and saves completed tables from its last half.
# Rscript household_tables.R INCOMPLETE.csv SWEEPS DRIVER.R OUT.csv IMPUTATIONS
arguments <- commandArgs(TRUE)
n_tables <- as.integer(arguments[5])
retained_sweeps <- round(as.integer(arguments[2]) * (1 + seq_len(n_tables) / n_tables) / 2)

# The driver finds this definition before the package's.
initMissing <- function(...) c(NestedCategBayesImpute::initMissing(...), list(miss_index = retained_sweeps))
source(arguments[3])

build_person_table <- function(imputation_index) {
  codes <- result$impData[[imputation_index]]
  first_member <- match(people$household, codes$Hhindex)
  get_member_codes <- function(name) replace(codes[first_member, paste0("head", name)], !is_head, codes[[name]])
  decode_labels <- function(column, values) levels(factor(people[[column]]))[values]
  data.frame(
    imputation = imputation_index, household = people$household,
    tenure = decode_labels("tenure", codes$ownership[first_member]),
    relation = replace(people$relation, !is_head, relations[codes$relate]), age = get_member_codes("age") - 1,
    sex = decode_labels("sex", get_member_codes("sex")), race = decode_labels("race", get_member_codes("race")),
    hispanic = decode_labels("hispanic", get_member_codes("hisp"))
  )
}
write.csv(do.call(rbind, lapply(seq_len(n_tables), build_person_table)), arguments[4], row.names = FALSE)
