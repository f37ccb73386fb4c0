# Compiles rules/*.rules in, as the rows {name, text} of a table.
file(GLOB rule_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/rules/*.rules)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${rule_files})
set(rule_rows "")
foreach(rule_file IN LISTS rule_files)
  file(READ ${PROJECT_SOURCE_DIR}/${rule_file} rule_text)
  string(APPEND rule_rows "{\"${rule_file}\", R\"rules(${rule_text})rules\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/builtin_rules.inc CONTENT "@rule_rows@" @ONLY)
